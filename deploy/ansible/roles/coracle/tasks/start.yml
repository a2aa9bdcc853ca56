---
- name: Install the executable and the service
  ansible.builtin.command:
    argv: ["{{ _coracle_newest }}", install, "--bin-dir={{ coracle_bin_dir }}", --no-start, "{{ _coracle_role }}"]
  environment: "{{ coracle_environment }}"
  register: coracle_install
  changed_when: "'Wrote ' in coracle_install.stdout"

- name: Remove the staged executable
  ansible.builtin.file:
    path: "{{ _coracle_staged }}"
    state: absent

- name: Start the service
  ansible.builtin.include_tasks: launch.yml
  when: not coracle_host.is_running or (_coracle_role == 'server' and not coracle_has_cluster)

- name: Note which snapshot this server comes from
  ansible.builtin.copy:
    content: "{{ _coracle_snapshot }}"
    dest: "{{ _coracle_restored_mark }}"
    mode: "0644"
  when: _coracle_role == 'server' and _coracle_snapshot != ''
