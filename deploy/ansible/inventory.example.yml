---
all:
  vars:
    coracle_release: /srv/coracle/dist
  children:
    coracle_servers:
      hosts:
        s1: {ansible_host: 10.200.0.1}
        s2: {ansible_host: 10.200.0.2}
        s3: {ansible_host: 10.200.0.3}
    coracle_agents:
      hosts:
        a1: {ansible_host: 10.200.0.4, coracle_node_name: till-1}
