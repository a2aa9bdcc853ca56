---
- name: Bring the cluster in line with the inventory
  any_errors_fatal: true
  block:
    - name: Find out what is there
      ansible.builtin.import_tasks: survey.yml

    - name: Deliver the executable and the settings
      ansible.builtin.import_tasks: deliver.yml

    - name: Act on them
      ansible.builtin.include_tasks: converge.yml
      when: not ansible_check_mode
