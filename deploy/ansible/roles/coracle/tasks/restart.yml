---
- name: See whether a restart is due
  ansible.builtin.stat:
    path: "{{ _coracle_outdated }}"
  register: coracle_due

- name: Restart one node at a time
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ coracle_in_line }}"
  loop_control: {loop_var: coracle_turn}
  # A server that has yet to join is left to that.
  when: >-
    hostvars[coracle_turn].coracle_due.stat.exists
    and (coracle_turn in _coracle_agents or hostvars[coracle_turn].coracle_has_cluster)
