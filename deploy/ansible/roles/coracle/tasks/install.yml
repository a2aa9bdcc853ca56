---
- name: Read the release's checksums
  ansible.builtin.set_fact:
    coracle_checksum: >-
      {{ lookup('url' if '://' in coracle_release else 'file', coracle_release + '/sha256sum.txt', wantlist=true)
         | join(' ') | lower | regex_findall('([0-9a-f]{64}) +[*]?coracle(?:\s|$)') | first }}
  run_once: true

- name: Examine the installed executable
  ansible.builtin.stat:
    path: "{{ _coracle_program }}"
    checksum_algorithm: sha256
  register: coracle_installed

- name: Install from a verified executable
  vars:
    is_new: "{{ coracle_installed.stat.checksum | default('') != coracle_checksum }}"
    staged: "{{ coracle_bin_dir }}/.coracle-staged"
    program: "{{ staged if is_new else _coracle_program }}"
  block:
    - name: Make the folders
      ansible.builtin.file:
        path: "{{ item }}"
        state: directory
        mode: "0755"
      loop: ["{{ coracle_bin_dir }}", /etc/coracle/config.yaml.d]

    - name: Download the executable
      ansible.builtin.get_url:
        url: "{{ coracle_release }}/coracle"
        dest: "{{ staged }}"
        checksum: "sha256:{{ coracle_checksum }}"
        mode: "0755"
      when: is_new and '://' in coracle_release

    - name: Copy the executable
      when: is_new and '://' not in coracle_release
      block:
        - name: Send it
          ansible.builtin.copy:
            src: "{{ coracle_release }}/coracle"
            dest: "{{ staged }}"
            mode: "0755"
          diff: false

        - name: Verify its checksum
          ansible.builtin.stat:
            path: "{{ staged }}"
            checksum_algorithm: sha256
          register: coracle_sent
          failed_when: not ansible_check_mode and coracle_sent.stat.checksum != coracle_checksum

    - name: Write the settings
      ansible.builtin.include_tasks: settings.yml
      vars:
        coracle_file: config.yaml
        coracle_checker: "{{ program | quote }} config check --role {{ _coracle_role }} --config %s"
        coracle_keys: >-
          {{ _coracle_own_config
             | combine({'node-name': coracle_host.name, 'data-dir': coracle_data_dir})
             | combine({'cluster-init': true} if is_founder else {}) }}
        is_founder: "{{ coracle_use_etcd | bool and inventory_hostname == groups[coracle_servers_group][0] }}"

    - name: Give a new cluster's first server its token
      ansible.builtin.include_tasks: settings.yml
      vars:
        coracle_file: config.yaml.d/00-join.yaml
        coracle_keys: "{{ {'token': coracle_token} if coracle_token else {} }}"
      when: coracle_is_new_cluster and inventory_hostname == coracle_first

    # An earlier release may only come in with a snapshot of its own.
    - name: Install the service
      ansible.builtin.command:
        argv: ["{{ program }}", install, "--bin-dir={{ coracle_bin_dir }}", --no-start, "{{ _coracle_role }}"]
      environment: "{{ coracle_environment }}"
      register: coracle_install
      changed_when: "'Wrote ' in coracle_install.stdout"
