# A supervisor that dies during a snapshot leaves the disk frozen, and a command waiting for it.
box=$(create bare)
sandfleet snapshot rm "$(sandfleet snapshot create "$box" --files-only)"
sandfleet exec "$box" -d -- sh -c 'while :; do echo more >>/file; sleep 0.1; done' >/dev/null
bwrap=$(for cgroup in $(grep -ls "sandbox-$box.service/machine" /proc/[0-9]*/cgroup); do
	if grep -qsx bwrap "${cgroup%cgroup}comm"; then echo "${cgroup%/cgroup}"; fi
done)
fsfreeze --freeze "$bwrap/root/run/sandfleet/bubblewrap/disk"
waits() { sandfleet exec "$box" -- ps -o stat | grep D; }
eventually waits
attached() { grep -qs "$box" /sys/block/loop*/loop/backing_file; }
attached
systemctl kill --kill-who=main --signal=KILL "sandfleet-sandbox-$box"
eventually not test -e "/run/sandfleet/sandboxes/$box"
eventually not attached

# In a container with cgroup v1, systemd is not told when a unit that it has given up on empties.
eventually find /sys/fs/cgroup -depth -type d -path "*$box*" -delete
eventually gone "$box"
