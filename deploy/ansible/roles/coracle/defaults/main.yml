---
coracle_servers_group: coracle_servers
coracle_agents_group: coracle_agents
coracle_node_name: "{{ inventory_hostname }}"
coracle_address: "{{ ansible_host | default(inventory_hostname) }}"
coracle_server_url: ""
coracle_token: ""
coracle_use_etcd: "{{ groups[coracle_servers_group] | length > 1 }}"
coracle_config: {}
coracle_server_config: {}
coracle_agent_config: {}
coracle_environment: {}
coracle_bin_dir: /usr/local/bin
coracle_data_dir: /var/lib/coracle
coracle_timeout: 600
coracle_restore_file: ""
coracle_restore_s3_name: ""
coracle_cleanup_on_restore: false
