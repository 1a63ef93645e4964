# $RUNS runs, of which most are hit at a random moment in one of several ways.
one() {
	local name=run$1 caller
	sandfleet run "$2" --name "$name" -- sh -c 'echo x >~/file; sleep 0.2' >/dev/null 2>&1 &
	caller=$!
	sleep "0.$(printf %03d $((RANDOM % 700)))"
	case $(($1 % 5)) in
	1) kill -KILL $caller ;;
	2) sandfleet kill "$name" ;;
	3) systemctl kill --kill-who=main --signal=KILL "sandfleet-sandbox-$(sandfleet ps | awk -v n="$name" '$2 == n { print $1 }')" ;;
	4) if [ $(($1 % 20)) = 4 ]; then systemctl kill --kill-who=main --signal=KILL sandfleet; fi ;;
	esac 2>/dev/null || true
	if wait $caller 2>/dev/null; then echo >>succeeded; fi
}
worker() { for i in $(seq "$1" 4 "$RUNS"); do one "$i" "$2"; done; }
worker 1 test & worker 2 test & worker 3 other & worker 4 other &
wait
echo "$(wc -l <succeeded) of $RUNS runs reached their own end"
# A daemon that has just restarted learns of a killed supervisor when its unit ends.
none() { [ -z "$(sandfleet ps --quiet)" ]; }
eventually none
exits 0 sandfleet run test -- true
