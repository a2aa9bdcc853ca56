---
- name: Bring the cluster in line with the inventory
  any_errors_fatal: true
  block:
    - name: Find out what is there
      ansible.builtin.import_tasks: survey.yml

    - name: Install the executable, the settings and the unit
      ansible.builtin.import_tasks: install.yml

    - name: Restore the first server
      ansible.builtin.include_tasks: restore.yml
      when: coracle_restoring

    - name: Start the server that the others join
      ansible.builtin.include_tasks: start.yml
      when: inventory_hostname == coracle_first and not coracle_has_cluster

    - name: Start the servers that are not running
      ansible.builtin.include_tasks: start.yml
      when: _coracle_role == 'server' and coracle_has_cluster

    - name: Restart the servers, one at a time
      ansible.builtin.include_tasks: restart.yml
      loop: "{{ _coracle_servers }}"
      loop_control: {loop_var: coracle_turn}
      when: hostvars[coracle_turn].coracle_restart_is_due

    - name: Join the new servers
      ansible.builtin.include_tasks: join.yml
      when: _coracle_role == 'server' and not coracle_has_cluster and inventory_hostname != coracle_first

    - name: Clean up after the restore
      ansible.builtin.include_tasks: cleanup.yml
      when: coracle_cleaning

    - name: Join the agents
      ansible.builtin.include_tasks: join.yml
      when: _coracle_role == 'agent'

    - name: Restart the agents, one at a time
      ansible.builtin.include_tasks: restart.yml
      loop: "{{ _coracle_agents }}"
      loop_control: {loop_var: coracle_turn}
      when: hostvars[coracle_turn].coracle_restart_is_due
