---
# Every host goes through each turn, which keeps the others waiting.
- name: Wait until etcd can spare {{ coracle_turn }}
  vars:
    datastore: "{{ (coracle_status.stdout | default('{}', true) | from_json).datastore | default({}, true) }}"
  ansible.builtin.command:
    argv: ["{{ _coracle_program }}", status, --output=json]
  register: coracle_status
  until: datastore.members | default([]) | rejectattr('healthy') | list | length == 0
  retries: "{{ coracle_timeout | int // 3 }}"
  delay: 3
  changed_when: false
  failed_when: coracle_status.stdout == ''
  when: inventory_hostname == coracle_turn and _coracle_role == 'server'

- name: Restart {{ coracle_turn }}
  ansible.builtin.include_tasks: launch.yml
  when: inventory_hostname == coracle_turn
