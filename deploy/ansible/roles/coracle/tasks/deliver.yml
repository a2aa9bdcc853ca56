---
- name: Read the release's checksums
  vars:
    lines: "{{ query('url' if '://' in coracle_release else 'file', coracle_release + '/sha256sum.txt') }}"
  ansible.builtin.set_fact:
    coracle_checksums: >-
      {{ lines | join(' ') | lower | regex_findall('([0-9a-f]{64})\s+[*]?coracle(?:\s|$)') }}
  failed_when: false

- name: Check them
  ansible.builtin.assert:
    that: coracle_checksums | default([]) | length == 1
    fail_msg: coracle_release must have a sha256sum.txt with one line for coracle.
    quiet: true

- name: Examine the installed executable
  ansible.builtin.stat:
    path: "{{ _coracle_program }}"
    checksum_algorithm: sha256
  register: coracle_installed

- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: u+rwx
  loop: ["{{ coracle_bin_dir }}", /etc/coracle/config.yaml.d]

- name: Download the executable
  ansible.builtin.get_url:
    url: "{{ coracle_release }}/coracle"
    dest: "{{ _coracle_staged }}"
    checksum: "sha256:{{ coracle_checksums[0] }}"
    mode: "0755"
  when: _coracle_is_new and '://' in coracle_release

- name: Copy the executable
  when: _coracle_is_new and '://' not in coracle_release
  block:
    - name: Send it
      ansible.builtin.copy:
        src: "{{ coracle_release }}/coracle"
        dest: "{{ _coracle_staged }}"
        mode: "0755"
      diff: false

    - name: Verify its checksum
      ansible.builtin.stat:
        path: "{{ _coracle_staged }}"
        checksum_algorithm: sha256
      register: coracle_sent
      failed_when: not ansible_check_mode and coracle_sent.stat.checksum != coracle_checksums[0]

- name: Write the settings
  ansible.builtin.include_tasks: settings.yml
  vars:
    coracle_file: config.yaml
    coracle_checker: "{{ _coracle_newest | quote }} config check --role {{ _coracle_role }} --config %s"
    coracle_keys: >-
      {{ _coracle_own_config
         | combine({'node-name': coracle_host.name, 'data-dir': coracle_data_dir})
         | combine({'cluster-init': true} if _coracle_runs_etcd else {}) }}

- name: Give a new cluster's first server its token
  ansible.builtin.include_tasks: settings.yml
  vars:
    coracle_file: "{{ _coracle_join_file }}"
    coracle_keys: "{{ {'token': coracle_token} if coracle_token else {} }}"
  when: coracle_is_new_cluster and inventory_hostname == coracle_first
