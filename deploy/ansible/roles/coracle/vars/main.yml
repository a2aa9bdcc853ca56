---
_coracle_program: "{{ coracle_bin_dir }}/coracle"
_coracle_staged: "{{ coracle_bin_dir }}/.coracle-staged"
_coracle_is_new: "{{ coracle_installed.stat.checksum | default('') != coracle_checksums[0] }}"
_coracle_newest: "{{ _coracle_staged if _coracle_is_new else _coracle_program }}"
_coracle_join_file: config.yaml.d/00-join.yaml
_coracle_servers: "{{ groups[coracle_servers_group] | select('in', ansible_play_hosts_all) | list }}"
_coracle_agents: "{{ groups[coracle_agents_group] | default([]) | select('in', ansible_play_hosts_all) | list }}"
_coracle_role: "{{ 'server' if inventory_hostname in _coracle_servers else 'agent' }}"
_coracle_unit: "{{ 'coracle' if _coracle_role == 'server' else 'coracle-agent' }}.service"
# `coracle install` leaves this file for a restart that is due, and systemd removes it at any stop.
_coracle_outdated: "/run/{{ _coracle_unit }}/outdated"
_coracle_snapshot: "{{ coracle_restore_file | basename or coracle_restore_s3_name }}"
_coracle_restored_mark: "{{ coracle_data_dir }}/server/ansible-restored"
_coracle_cleaned_mark: "{{ coracle_data_dir }}/server/ansible-cleaned-up"
_coracle_reserved_keys: [node-name, data-dir, server, token, token-file, cluster-init]
_coracle_own_config: >-
  {{ coracle_config | combine(coracle_server_config if _coracle_role == 'server' else coracle_agent_config) }}
_coracle_runs_etcd: >-
  {{ _coracle_role == 'server' and coracle_use_etcd | bool
     and not _coracle_own_config.get('disable-etcd') and not _coracle_own_config.get('datastore-endpoint') }}
