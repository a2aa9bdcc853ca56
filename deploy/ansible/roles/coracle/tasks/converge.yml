---
- name: Restore the first server
  ansible.builtin.include_tasks: restore.yml
  when: coracle_restoring

- name: Start the servers that have the cluster, or are to found it
  ansible.builtin.include_tasks: start.yml
  when: coracle_has_cluster or inventory_hostname == coracle_first

# Before others join, since a first server may have to move from SQLite.
- name: Restart the servers
  ansible.builtin.include_tasks: restart.yml
  vars: {coracle_in_line: "{{ _coracle_servers }}"}

- name: Join the other servers
  ansible.builtin.include_tasks: join.yml
  when: _coracle_role == 'server' and not coracle_has_cluster and inventory_hostname != coracle_first

- name: Clean up after the restore
  ansible.builtin.include_tasks: cleanup.yml
  when: coracle_cleaning

- name: Join the agents
  ansible.builtin.include_tasks: join.yml
  when: _coracle_role == 'agent'

- name: Restart the agents
  ansible.builtin.include_tasks: restart.yml
  vars: {coracle_in_line: "{{ _coracle_agents }}"}
