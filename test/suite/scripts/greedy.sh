# Under gVisor the host races the command to the memory limit, and a busy host may lose.
survives() {
	box=$(create bare) status=0
	sandfleet exec "$box" -- sh -c 'echo kept >~/note'
	bystander=$(sandfleet exec "$box" -d -- sleep 100000)
	greedy=(awk 'BEGIN { s = sprintf("%65000s", ""); for (;;) a[n++] = s n }')
	# Linux evicts and rereads awk's own code many times before it kills, which
	# takes minutes on an emulated host. dd runs none of its code while it grows.
	[[ $(sandfleet exec "$box" -- uname -r) = *gvisor ]] || greedy=(dd if=/dev/zero of=/dev/null "bs=$((2 * MEMORY_MIB))M" count=1)
	sandfleet exec "$box" --result-file result -- "${greedy[@]}" 2>err || status=$?
	sandfleet exec "$box" -- true || { sandfleet kill "$box" && false; }
}
eventually survives
[ $status = 137 ] || fail "exit code $status: $(cat err)"
outcome out_of_memory
prints kept sandfleet exec "$box" -- sh -c 'cat ~/note'
sandfleet signal "$box" "$bystander" KILL
exits 137 sandfleet wait "$box" "$bystander" --result-file result
outcome signaled
