neighbour=$(create plain)
box=$(create plain)

exits 1 sandfleet exec "$box" --result-file result -- dd if=/dev/zero of=big bs=1M count=64
has err 'No space left on device' 'hit a limit: .*disk'
has result '"disk"'
exits 0 sandfleet exec "$box" --result-file result -- rm big
lacks result '"disk"'

exits 2 sandfleet exec "$box" --result-file result -- sh -c 'trap "trap : TERM; kill 0" EXIT; for i in $(seq 64); do sleep 1000 & done'
has err "can't fork"
has result '"pids"'
eventually none_runs "$box" sleep

# The host's clock and the host's count of CPU time, in hundredths of a second.
now() { tr -d . </proc/uptime | cut -d ' ' -f 1; }
used() {
	grep -l "sandfleet-sandbox-$box.service/machine" /proc/[0-9]*/cgroup 2>/dev/null | sed 's/cgroup$/stat/' | xargs cat 2>/dev/null |
		sed 's/.*) //' | awk '{ sum += $12 + $13 + $14 + $15 } END { print sum }' || true
}
spin() {
	began=$(now) before=$(used)
	sandfleet exec "$box" --timeout $((2 * SLOW))s --result-file result -- sh -c 'while :; do :; done & while :; do :; done' || true
	spent=$(($(used) - before)) allowed=$((($(now) - began + 20) * MILLICPUS / 1000))
	grep -q '"cpu"' result
}
eventually spin # a busy machine may not give the sandbox even its share
[ "$spent" -gt 0 ] || fail "the sandbox's processes were not found, so its CPU time was not measured"
[ "$spent" -le $((allowed * 13 / 10)) ] || fail "the sandbox spent $spent hundredths of a second of CPU, and may spend $allowed"

exits 137 sandfleet exec "$box" --result-file result -- dd if=/dev/zero of=/dev/null bs=$((2 * MEMORY_MIB))M count=1
outcome out_of_memory
has result '"memory"'
has err "out of memory at its limit of $MEMORY_MIB MiB"

prints alive sandfleet exec "$neighbour" -- echo alive
