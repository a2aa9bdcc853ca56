---
galaxy_info:
  role_name: coracle
  namespace: coracle
  author: The Coracle project
  description: Installs, changes, upgrades and restores a Coracle cluster
  license: Apache-2.0
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
