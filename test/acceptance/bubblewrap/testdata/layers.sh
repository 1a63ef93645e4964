one=$(create bare) other=$(create bare)

# Each sandbox has user IDs of its own, and its root is nobody on the host.
first_id() { sandfleet exec "$1" -- awk '$1 == 0 && $3 == 65536 { print $2 }' /proc/self/uid_map; }
[ "$(first_id "$one")" -ge $((0x71000000)) ] && [ "$(first_id "$one")" != "$(first_id "$other")" ] || fail "IDs: $(first_id "$one") and $(first_id "$other")"
for process in $(grep -ls "sandbox-$one.service/machine" /proc/[0-9]*/cgroup); do
	has "${process%cgroup}status" "^Uid:(\s+$(first_id "$one")){4}$"
done

exits 0 sandfleet exec "$one" -- sh -c 'cat /proc/self/status; ls /proc/self/fd/ /sys/*; ps -o comm'
has out '^Seccomp:\s+2$' '^NoNewPrivs:\s+1$' '^CapAmb:\s+0+$'
lacks out '^[4-9]$|systemd|sshd|cgroup'

refused() {
	exits 1 sandfleet exec "$one" -- sh -c "{ $1; } || exit 1"
	has err "$2"
}
refused 'unshare -U true' 'Operation not permitted'
refused 'mknod /dev/shm/disk b 7 0' 'Permission denied'
refused 'umount /.sandfleet/init' 'not permitted|denied'
refused 'echo >/.sandfleet/init' 'Read-only|busy'
refused 'ls /proc/1/root/' 'Permission denied'
refused 'echo 1 >/proc/sys/vm/drop_caches' 'Read-only|Permission denied'
refused 'ip link set lo down' 'Operation not permitted'
refused 'dmesg' 'not implemented'
sandfleet exec "$one" -- sh -c 'kill -KILL 1; kill -SEGV 1; true' 2>/dev/null
prints alive sandfleet exec "$one" -- echo alive

# What works in a container works here.
exits 0 sandfleet exec "$one" -- sh -c 'mv /etc/ssl /moved && chown 7:8 /bin/busybox && test "$(ulimit -n)" -gt 1024'
prints "$(cat /sys/devices/system/cpu/online)" sandfleet run plain -- cat /sys/devices/system/cpu/online
exits 0 sandfleet run plain -- sh -c 'httpd -p 80 -h /data && wget -qO- http://localhost/file'
has out shared

# A snapshot fits any range of IDs, and cannot bring an init of its own.
sandfleet snapshot create "$one" --name moved --files-only >/dev/null
prints 7:8 sandfleet run bare --from moved -- stat -c %u:%g /bin/busybox
sandfleet snapshot rm moved

# Neither /dev/shm nor many small processes take the init with them.
refused 'dd if=/dev/zero of=/dev/shm/large bs=1M' 'No space left'
# The init has a command's score while it starts one, and passes on input only after that.
prints $'1000\n0' sandfleet exec "$one" -- sh -c 'read -r line && cat /proc/self/oom_score_adj /proc/1/oom_score_adj' <<<started

# The kernel charges a user namespace's watches to its owner, who must not be the host's root.
perl -e 'open my $ns, "<", $ARGV[0] or die; ioctl $ns, 0xb704, my $uid = "0000" or die; print unpack "L", $uid' "${process%cgroup}ns/user" >owner
prints "$(first_id "$one")" cat owner
