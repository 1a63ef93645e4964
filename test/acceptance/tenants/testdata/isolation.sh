setpriv --reuid amy --regid "$(id -g amy)" --init-groups sandfleet events --follow --json >followed 2>&1 &
follower=$!
box=$(as ann sandfleet create small --name task --label team=secret-label)
prints shared as amy sandfleet exec task -- echo shared
exits 1 as amy sandfleet exec task -- nslookup -type=a refused.example.com
exits 0 as amy sandfleet ps
has out "^$box +task +small +running +tenant:search .* team=secret-label$"
exits 77 as eve sandfleet ps

# A caller gets the same answer for another tenant's sandbox as for what does not exist.
same() {
	local command=$1 target
	as bob sh -c "sandfleet $command" - 0123456789ab 2>&1 | sed s/0123456789ab/TARGET/g >absent || true
	for target in "$box" task small; do
		as bob sh -c "sandfleet $command" - "$target" 2>&1 | sed "s/$target/TARGET/g" >got || true
		cmp -s got absent || fail "$command $target: $(cat got absent)"
	done
}
for command in 'exec $1 -- true' 'cp $1:/etc/passwd -' 'kill $1' 'extend $1 1m' 'evidence $1' 'events $1' \
	'egress log --sandbox $1' 'run $1 -- true' 'capacity $1'; do
	same "$command"
done
for command in 'ps --all --json' 'ps --tenant search' 'top --json --interval 1ms' events 'egress log' status \
	'status --prometheus' 'kill --all' '__complete run ""' '__complete exec ""'; do
	as bob sh -c "sandfleet $command" >shown 2>&1 || true
	lacks shown "$box|task|small|secret-label|refused.example"
done
prints large as bob sh -c 'sandfleet __complete run "" 2>/dev/null | head -n 1'

# The tenant's own callers see all of it.
eventually sh -c 'sandfleet egress log | grep -q refused.example.com'
exits 0 as ann sandfleet egress log --sandbox task
has out "$box +refused .*refused.example.com"
exits 0 as ann sandfleet top
has out "^$box +task +small +tenant:search +[0-9.]+ of 1 +[1-9][0-9]* of 128 MiB" '^tenant:search +1 '
exits 0 sandfleet status --prometheus
has out 'tenant_sandboxes\{tenant="search"} 1$' 'tenant_memory_bytes\{tenant="search"} [0-9]{7,9}$' \
	'tenant_cpu_seconds_total\{tenant="search"} [0-9.]*[1-9]' 'tenant_sandboxes\{tenant="ads"} 0$'

systemctl restart sandfleet
as ann sandfleet kill task
exits 0 as amy sandfleet evidence task
exits 0 as ann sandfleet events task
has out "start +$box +task +tenant:search +by ann +profile small" 'run .* by amy +\["echo" "shared"\]' 'end .* by ann +killed'
exits 0 as ann sandfleet egress log
has out refused.example.com
eventually sh -c "grep $box followed | grep -q '\"kind\":\"end\"'"
kill $follower
grep "$box" followed >own
prints 1 grep -c '"kind":"start"' own
eventually sh -c "journalctl -t sandfleet-events SANDFLEET_TENANT=search | grep -q 'run $box .*shared'"
