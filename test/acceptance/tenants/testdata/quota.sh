users=(ann amy)
for i in $(seq 100); do
	{ as "${users[i % 2]}" sandfleet create small >/dev/null 2>"err.$i" && echo 0 || echo $?; } >"code.$i" &
done
wait
prints "2 0
98 75" sh -c "cat code.* | sort -n | uniq -c | awk '{ print \$1, \$2 }'"
exits 75 as ann sandfleet run large -- true
has err 'tenant "search" is at its quota of 2 sandboxes'
as bob sandfleet run large -- true
exits 0 sandfleet status --prometheus
has out 'refusals_total\{profile="small",reason="quota"} 98$'
