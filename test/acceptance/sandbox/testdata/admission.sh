# The host has memory for exactly $FITS sandboxes, and two warm ones give way.
fits() { sandfleet capacity --json --cpus 0.1 --memory-mib 128 --disk-mib 32 >capacity && field fits capacity; }
settle
prints "$FITS" fits

machines() { grep -ho 'sandfleet-sandbox-[0-9a-f]*.service/machine' /proc/[0-9]*/cgroup 2>/dev/null | sort -u | wc -l; }
for i in $(seq 100); do
	{ sandfleet create test >"id.$i" 2>"err.$i" && echo 0 || echo $?; } >"code.$i" &
done
while [ -n "$(jobs -r)" ]; do machines >>counts || true; sleep 0.1; done
cat id.* >.created
prints "$FITS 0
$((100 - FITS)) 75" sh -c "cat code.* | sort -n | uniq -c | awk '{ print \$1, \$2 }'"
[ "$(sort -n counts | tail -n 1)" -le "$FITS" ] || fail "$(sort -n counts | tail -n 1) machines ran at once"
prints "$FITS" machines
prints 0 fits
exits 1 warm_ids other
while read -r box; do sandfleet exec "$box" -- true </dev/null; done <.created

exits 75 sandfleet run other --result-file result -- true
outcome refused
has err 'this host is full'
sandfleet status --prometheus >metrics
has metrics "refus.*profile=\"test\".* $((100 - FITS))\$"

# The last place is free again by the time that run returns.
sandfleet kill "$(head -n 1 .created)"
for i in 1 2 3; do sandfleet run test -- true; done

sandfleet kill --all
prints "$FITS" fits
settle
