#!/bin/sh
# Starts the kubelet on a lab host. The kubelet writes three sysctls that belong
# to the whole machine, so it starts only where it cannot, and finds plain files
# that already hold the values which it wants.
set -eu

for dir in /proc/sys/kernel /proc/sys/vm; do
	findmnt --noheadings --output VFS-OPTIONS --target $dir | tail -n 1 | grep -q '^ro\b' ||
		{ echo "$dir is writable, so the kubelet would change the machine's sysctls" >&2; exit 1; }
done
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
	name=${setting%=*}
	file=/run/sysctl-${name#*/}
	echo "${setting#*=}" >"$file"
	mountpoint -q "/proc/sys/$name" || mount --bind "$file" "/proc/sys/$name"
	[ "$(stat --file-system --format %T "/proc/sys/$name")" = tmpfs ]
done
ln -sf /dev/null /dev/kmsg
exec kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/root/.kube/config
