---
- name: Write /etc/coracle/{{ coracle_file }}
  ansible.builtin.copy:
    content: "# Ansible writes this file.\n{{ coracle_keys | default({}) | to_nice_yaml }}"
    dest: /etc/coracle/{{ coracle_file }}
    mode: "0600"
    validate: "{{ coracle_checker | default(omit) }}"
  diff: false
  register: coracle_settings

# A handler would be lost with a run that fails.
- name: Note that a restart is due # noqa: no-handler
  ansible.builtin.command:
    argv: [touch, "{{ _coracle_outdated }}"]
    removes: "{{ _coracle_outdated | dirname }}"
  when: coracle_settings is changed
