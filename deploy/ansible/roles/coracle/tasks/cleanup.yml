---
- name: Free the stale names, and delete the Nodes that have vanished
  when: inventory_hostname == coracle_first
  block:
    - name: List the names
      ansible.builtin.command:
        argv: ["{{ _coracle_program }}", node, list, --output=json]
      changed_when: false
      register: coracle_names

    - name: Clean up, and keep the Nodes of the inventory
      vars:
        ours: "{{ ansible_play_hosts_all | map('extract', hostvars, ['coracle_host', 'name']) | list }}"
        known: "{{ coracle_names.stdout | from_json | selectattr('registered') | map(attribute='name') | list }}"
      ansible.builtin.command:
        argv: ["{{ _coracle_program }}", node, cleanup, "--keep={{ ours | intersect(known) | join(',') }}"]
      changed_when: true

- name: Note that the cleanup is done
  ansible.builtin.copy:
    content: "{{ _coracle_snapshot }}"
    dest: "{{ _coracle_cleaned_mark }}"
    mode: "0644"
  when: _coracle_role == 'server'
