---
- name: Install Coracle
  hosts: coracle_servers:coracle_agents
  become: true
  gather_facts: false
  roles:
    - coracle
