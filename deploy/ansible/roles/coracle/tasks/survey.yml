---
- name: Check the inventory and the variables
  ansible.builtin.assert:
    that: item.holds
    fail_msg: "{{ item.remedy }}"
    quiet: true
  loop:
    - holds: "{{ coracle_servers_group in groups and _coracle_servers | length > 0 }}"
      remedy: "The run has no server. Put one in the group {{ coracle_servers_group }}, and in --limit."
    - holds: "{{ (inventory_hostname in _coracle_servers) != (inventory_hostname in _coracle_agents) }}"
      remedy: Each host of the play must be in one of the two groups, servers or agents.
    - holds: "{{ _coracle_own_config.keys() | intersect(_coracle_reserved_keys) | length == 0 }}"
      remedy: "The role sets these keys itself: {{ _coracle_reserved_keys | join(', ') }}. Use its variables."
    - holds: "{{ not (coracle_restore_file and coracle_restore_s3_name) }}"
      remedy: Set only one of coracle_restore_file and coracle_restore_s3_name.
  loop_control: {label: "{{ item.holds }}"}

- name: Look for a cluster's data
  ansible.builtin.stat:
    path: "{{ coracle_data_dir }}/server/cluster.json"
    get_checksum: false
  register: coracle_data

- name: Look for the service
  ansible.builtin.systemd:
    name: "{{ _coracle_unit }}"
  register: coracle_unit

- name: Read which snapshot has been restored and cleaned up after
  ansible.builtin.slurp:
    src: "{{ item }}"
  loop: ["{{ _coracle_restored_mark }}", "{{ _coracle_cleaned_mark }}"]
  register: coracle_marks
  failed_when: false
  when: _coracle_snapshot != '' and _coracle_role == 'server'

# Other hosts see facts, but not a play's variables or a role's defaults.
- name: Tell the other hosts of this one
  ansible.builtin.set_fact:
    coracle_host:
      name: "{{ coracle_node_name | trim | lower }}"
      url: "https://{{ '[%s]' % coracle_address if ':' in coracle_address else coracle_address }}:6443"
      data_dir: "{{ coracle_data_dir }}"
      is_running: "{{ coracle_unit.status.ActiveState == 'active' }}"
      has_data: "{{ coracle_data.stat.exists }}"
      restored: "{{ coracle_marks.results[0].content | default('') | b64decode }}"
      cleaned: "{{ coracle_marks.results[1].content | default('') | b64decode }}"

- name: Decide what to do
  vars:
    servers: "{{ _coracle_servers | map('extract', hostvars, 'coracle_host') | list }}"
    with_data: "{{ _coracle_servers | zip(servers) | selectattr('1.has_data') | list }}"
    # A restore that was cut short may have left some with the data from before it.
    members: >-
      {{ (with_data | selectattr('1.restored', 'eq', _coracle_snapshot) if _coracle_snapshot else with_data)
         | map('first') | list }}
    restoring: "{{ _coracle_snapshot != '' and _coracle_snapshot not in servers | map(attribute='restored') }}"
  ansible.builtin.set_fact:
    coracle_restoring: "{{ restoring }}"
    coracle_cleaning: >-
      {{ coracle_cleanup_on_restore | bool and _coracle_snapshot != ''
         and (restoring or _coracle_snapshot not in servers | map(attribute='cleaned')) }}
    coracle_first: "{{ (members + _coracle_servers) | first }}"
    coracle_has_cluster: "{{ inventory_hostname in members }}"
    coracle_is_new_cluster: "{{ members | length == 0 }}"

- name: Check that the run sees enough of the cluster
  vars:
    all_nodes: "{{ groups[coracle_servers_group] + groups[coracle_agents_group] | default([]) }}"
    names: "{{ ansible_play_hosts_all | map('extract', hostvars, ['coracle_host', 'name']) | list }}"
  ansible.builtin.assert:
    that: item.holds
    fail_msg: "{{ item.remedy }}"
    quiet: true
  loop:
    - holds: "{{ names | unique | length == names | length }}"
      remedy: Two hosts have the same coracle_node_name.
    - holds: "{{ not coracle_is_new_cluster or _coracle_servers == groups[coracle_servers_group] }}"
      remedy: No server of this run has a cluster, and one that is left out might. Include all servers.
    - holds: "{{ not (coracle_restoring or coracle_cleaning) or all_nodes | difference(ansible_play_hosts_all) == [] }}"
      remedy: A restore needs all of the inventory's nodes. Leave out --limit.
    - holds: "{{ not coracle_restoring or coracle_token != '' }}"
      remedy: A restore needs coracle_token, the server token that the snapshot's cluster had.
  loop_control: {label: "{{ item.holds }}"}
  run_once: true
