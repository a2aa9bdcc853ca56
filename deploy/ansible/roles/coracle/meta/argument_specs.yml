---
argument_specs:
  main:
    short_description: Install, change, upgrade or restore a Coracle cluster
    options:
      coracle_release:
        type: str
        required: true
        description: >-
          The folder that make dist has made, on the controller, or its URL. It must hold coracle and
          sha256sum.txt.
      coracle_servers_group:
        type: str
        default: coracle_servers
        description: >-
          The inventory's group of servers.
      coracle_agents_group:
        type: str
        default: coracle_agents
        description: >-
          Its group of agents, which may be absent.
      coracle_node_name:
        type: str
        description: >-
          The host's name in the cluster.
      coracle_address:
        type: str
        description: >-
          The address at which other nodes reach a server. A DNS name must be in tls-san.
      coracle_server_url:
        type: str
        default: ""
        description: >-
          Where agents join, such as a balancer's URL. If empty, the first server.
      coracle_token:
        type: str
        default: ""
        no_log: true
        description: >-
          The server token, for a new cluster or a restore. If empty, a new cluster makes one.
      coracle_use_etcd:
        type: bool
        description: >-
          Whether the datastore is etcd. Turning it on moves a cluster from SQLite.
      coracle_config:
        type: dict
        default: {}
        description: >-
          Keys of config.yaml for all nodes.
      coracle_server_config:
        type: dict
        default: {}
        description: >-
          More keys for servers.
      coracle_agent_config:
        type: dict
        default: {}
        description: >-
          More keys for agents.
      coracle_environment:
        type: dict
        default: {}
        description: >-
          Variables for the service, such as HTTPS_PROXY. They are not for secrets, which would pass through a
          command line.
      coracle_bin_dir:
        type: path
        default: /usr/local/bin
        description: >-
          Where the executable goes.
      coracle_data_dir:
        type: path
        default: /var/lib/coracle
        description: >-
          The data folder.
      coracle_timeout:
        type: int
        default: 600
        description: >-
          Seconds that a node has to become ready.
      coracle_restore_file:
        type: str
        default: ""
        description: >-
          A snapshot on the controller, to restore.
      coracle_restore_s3_name:
        type: str
        default: ""
        description: >-
          The name of a snapshot in S3, to restore. The etcd-s3 keys go in coracle_server_config.
      coracle_cleanup_on_restore:
        type: bool
        default: false
        description: >-
          After a restore, free the names of the nodes that have not come back, and delete the Nodes that are
          not in the inventory.
