# Kills a process at each step of a pause, a resume and a fork. The sandbox is then
# running or paused, and whole. Only the death of its own processes before its
# snapshot is safe ends it, as that ends any running sandbox.
saved=/var/lib/sandfleet/snapshots
await() { local end=$((SECONDS + 60)); until "$@" >/dev/null 2>&1 || [ $SECONDS -ge $end ]; do :; done; }
unit() { echo "sandfleet-sandbox-$id.service"; }
daemon() { systemctl kill --signal=KILL --kill-who=main sandfleet.service; }
supervisor() { systemctl kill --signal=KILL --kill-who=main "$(unit)" 2>/dev/null || true; }
everything() { daemon; systemctl kill --signal=KILL "$(unit)" 2>/dev/null || true; }
caller() { kill -KILL "$call" 2>/dev/null || true; }
settled() { sandfleet ps --all >list && ! grep -E "^$id .*(starting|pausing|ending)" list; }
staged() { compgen -G "$saved/staging/$id/machine/*" || committed || ! kill -0 "$call"; }
committed() { [ -e "$saved/paused/$id" ]; }
launched() { [ -e "/var/lib/sandfleet/sandboxes/$id" ] || ! committed; }

fresh() {
	worker test --name victim
	id=$(sandfleet ps | awk '$2 == "victim" { print $1 }')
	count=0
}

# strike COMMAND STEP VICTIM [may-end]
strike() {
	sandfleet "$1" victim >output 2>&1 &
	call=$!
	await "$2"
	"$3"
	wait $call || true
	eventually settled
	case $(state victim) in
	paused) eventually gone "$id" ;;
	running) ! committed || fail "$*: it is running and paused" ;;
	*)
		[ "${4:-}" = may-end ] || fail "$*: the sandbox is lost: $(cat output)"
		eventually gone "$id"
		fresh
		;;
	esac
	prints $((count += 1)) ask victim
}

fresh
strike pause staged daemon
strike pause staged caller
strike pause committed daemon
strike pause committed supervisor
strike pause staged everything may-end
for victim in daemon caller 'supervisor may-end'; do
	sandfleet pause victim
	# shellcheck disable=SC2086 # the supervisor may have finished the resume first
	strike resume launched $victim
done
strike fork staged daemon
strike fork staged caller

# Callers that race with pauses are woken for, or told that they were cut. None is lost or run twice.
(for _ in 1 2 3 4 5; do sandfleet pause victim || [ $? = 125 ]; done) &
for i in $(seq 12); do
	code=0
	sandfleet exec victim -- sh -c "echo $i >>/tmp/ran" 2>err || code=$?
	case $code in
	0) echo "$i" >>succeeded ;;
	137) has err 'pause or a snapshot' ;;
	*) fail "exit code $code: $(cat err)" ;;
	esac
done
wait $!
sandfleet exec victim -- cat /tmp/ran >ran
prints '' uniq -d ran
prints '' sh -c 'grep -vxFf ran succeeded || true'

# A full disk refuses the snapshot, and the sandbox runs on. A paused one still resumes once there is room.
fill() { fallocate -l $(($(df --output=avail /var/lib | tail -n 1) - $1))K /var/lib/filler; }
fill 200
for full in 'pause victim' 'fork victim' 'snapshot create victim --files-only' 'drain --pause'; do
	# shellcheck disable=SC2086 # the words of a command
	if sandfleet $full >out 2>err; then [ "$full" != 'pause victim' ] || fail "it paused on a full disk"; else has err 'full|space'; fi
	sandfleet undrain >/dev/null
	eventually in_state victim running
done
# So it does if something else takes the room that the failed snapshot gives back.
sandfleet pause victim 2>err &
call=$!
await staged
(while [ -e err ]; do head -c 4K /dev/zero >>/var/lib/filler || true; done) 2>/dev/null &
if wait $call; then fail "it paused on a full disk"; fi
rm err
wait
rm /var/lib/filler
prints $((count += 1)) ask victim
sandfleet pause victim
fill 200
exits 75 sandfleet resume victim
has err 'stays paused'
rm /var/lib/filler
prints $((count += 1)) ask victim
sandfleet kill --all
eventually not compgen -G "$saved/staging/*"
