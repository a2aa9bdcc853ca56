---
- name: Run the service anew
  block:
    # The systemd module would wait for ever, as the unit does.
    - name: Wait until the node is ready
      ansible.builtin.command:
        argv: [timeout, "{{ coracle_timeout }}", systemctl, restart, "{{ _coracle_unit }}"]
      changed_when: true
  rescue:
    - name: Read the end of its log
      ansible.builtin.command:
        argv: [journalctl, --lines=15, --output=cat, --unit, "{{ _coracle_unit }}"]
      changed_when: false
      register: coracle_log

    - name: Say why it did not start
      ansible.builtin.fail:
        msg: "{{ [_coracle_unit + ' did not become ready. `coracle status` there says more.'] + coracle_log.stdout_lines }}"
