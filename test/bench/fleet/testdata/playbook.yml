# The job that sandfleet does with a pool, a gVisor runtime and an egress
# policy, in as few tasks as still notice and repair drift.
- hosts: all
  become: true
  gather_subset: ["!all", "!min", hardware]
  tasks:
    - name: Install runsc
      ansible.builtin.copy:
        src: "{{ runsc }}"
        dest: "/usr/local/sbin/runsc-{{ run }}"
        mode: "0755"
      notify: Run one sandbox

    - name: Install the ruleset
      ansible.builtin.copy:
        dest: "/etc/{{ run }}.nft"
        mode: "0644"
        content: |
          table inet {{ run }} {
            chain forward {
              type filter hook forward priority 0;
              iifname "sandbox*" ip daddr 198.51.100.0/24 tcp dport 443 accept
              iifname "sandbox*" drop
            }
          }
      register: ruleset

    - name: Load the ruleset
      ansible.builtin.shell: >-
        {{ 'false' if ruleset.changed else 'nft list table inet ' ~ run }} || { nft -f /etc/{{ run }}.nft && echo loaded; }
      register: load
      changed_when: load.stdout == "loaded"

  handlers:
    - name: Run one sandbox
      ansible.builtin.command: "/usr/local/sbin/runsc-{{ run }} --network=none --ignore-cgroups --overlay2=root:memory do true"
