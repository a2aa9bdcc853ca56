---
_coracle_program: "{{ coracle_bin_dir }}/coracle"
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
_coracle_own_config: "{{ coracle_config | combine(coracle_server_config if _coracle_role == 'server' else coracle_agent_config) }}"
