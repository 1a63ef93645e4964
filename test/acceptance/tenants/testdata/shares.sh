# Both may use a whole CPU, and are put on the same one. One has reserved nine
# times as much as its neighbour, which runs four times as many busy processes.
spin() { sandfleet exec "$1" -- sh -c "for i in \$(seq $2); do while :; do :; done </dev/null >/dev/null 2>&1 & done"; }
reserved=$(create large --label part=reserved)
neighbour=$(create small --label part=neighbour)
spin "$reserved" 1
spin "$neighbour" 4
cpu=$(sed -n 's/^Cpus_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)
for process in $(grep -ls -e "$reserved" -e "$neighbour" /proc/[0-9]*/cgroup | cut -d / -f 3); do
	taskset --all-tasks --cpu-list --pid "$cpu" "$process" >/dev/null 2>&1 || true
done

spent() { sandfleet top --json --interval 1ms --label "part=$1" >top && field cpu_seconds top; }
before="$(spent reserved) $(spent neighbour)"
enough() { echo "$before $(spent reserved) $(spent neighbour)" >times && awk '{ exit $3 - $1 + $4 - $2 < 2 }' times; }
eventually enough
awk '{ share = ($3 - $1) / ($3 - $1 + $4 - $2); printf "the reserved sandbox got %.0f%% of the CPU\n", 100 * share; exit share < 0.75 }' times
