---
- name: Read the token
  ansible.builtin.slurp:
    src: "{{ hostvars[coracle_first].coracle_host.data_dir }}/server/{{ 'agent-' if _coracle_role == 'agent' else '' }}token"
  delegate_to: "{{ coracle_first }}"
  no_log: true
  register: coracle_join_token

- name: Write the way to join
  ansible.builtin.include_tasks: settings.yml
  vars:
    coracle_file: "{{ _coracle_join_file }}"
    coracle_keys:
      server: >-
        {{ hostvars[coracle_first].coracle_host.url if _coracle_role == 'server'
           else coracle_server_url or hostvars[_coracle_servers[0]].coracle_host.url }}
      token: "{{ coracle_join_token.content | b64decode | trim }}"

- name: Ask the cluster whether the name is free
  ansible.builtin.command:
    argv: ["{{ _coracle_newest }}", node, check, "--role={{ _coracle_role }}"]
  environment: "{{ coracle_environment }}"
  changed_when: false
  failed_when: false
  register: coracle_check

- name: Refuse a node that would not be let in
  ansible.builtin.fail:
    msg: >-
      {{ coracle_check.stderr_lines
         + (['After a restore, you can also run again with coracle_cleanup_on_restore=true.']
            if _coracle_snapshot != '' and not coracle_cleanup_on_restore | bool else []) }}
  when: coracle_check.rc != 0

- name: Start the node
  ansible.builtin.include_tasks: start.yml
