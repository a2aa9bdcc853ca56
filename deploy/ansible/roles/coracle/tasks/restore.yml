---
- name: Restore the snapshot
  when: inventory_hostname == coracle_first
  vars:
    sent: "{{ coracle_data_dir }}-restore/{{ _coracle_snapshot }}"
  block:
    - name: Send the file
      ansible.builtin.copy:
        src: "{{ coracle_restore_file }}"
        dest: "{{ sent | dirname }}/"
        directory_mode: "0700"
        mode: "0600"
      diff: false
      when: coracle_restore_file != ''

    - name: Stop the first server
      ansible.builtin.systemd:
        name: "{{ _coracle_unit }}"
        state: stopped
      when: coracle_unit.status.LoadState == 'loaded'

    - name: Reset it to the snapshot
      ansible.builtin.command:
        argv: >-
          {{ [_coracle_newest, 'server', '--cluster-reset']
             + (['--etcd-s3=false', '--cluster-reset-restore-path=' + sent] if coracle_restore_file
                else ['--etcd-s3', '--cluster-reset-restore-path=' + coracle_restore_s3_name]) }}
      environment: "{{ coracle_environment }}"
      changed_when: true
  rescue:
    - name: Start it again with the data that it had
      ansible.builtin.systemd:
        name: "{{ _coracle_unit }}"
        state: started
        no_block: true
      when: coracle_host.is_running

    - name: Say why the restore failed
      ansible.builtin.fail:
        msg: "{{ ansible_failed_result.stderr_lines | default(ansible_failed_result.msg) }}"
  always:
    - name: Remove the file
      ansible.builtin.file:
        path: "{{ sent | dirname }}"
        state: absent

# Only now, so that a bad snapshot costs the cluster nothing.
- name: Stop the other servers
  ansible.builtin.systemd:
    name: "{{ _coracle_unit }}"
    state: stopped
  when: _coracle_role == 'server' and coracle_unit.status.LoadState == 'loaded'
