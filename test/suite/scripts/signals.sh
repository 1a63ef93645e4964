set -m # or background jobs would ignore SIGINT
box=$(create plain)

for signal in INT TERM USR1; do
	: >log
	sandfleet exec "$box" -- sh -c "trap 'echo caught; exit 3' $signal; echo ready; sleep 1000 & wait" >log &
	eventually grep -q ready log
	kill -$signal $!
	exits 3 wait $!
	has log caught
done

# A caller that hangs up takes its command with it, and a run its whole sandbox.
: >log
sandfleet exec "$box" -- sh -c 'trap "" HUP TERM; echo ready; exec tail -f /dev/null' >log &
eventually grep -q ready log
kill -HUP $!
eventually none_runs "$box" tail
exits 0 sandfleet exec "$box" -- true

: >log
sandfleet run plain -- sh -c 'hostname; sleep 1000' >log &
eventually test -s log
kill -KILL $!
eventually gone "$(cat log)"

# kill ends the commands that are running, and says so to their callers.
: >log
sandfleet exec "$box" --result-file result -- sh -c 'echo ready; sleep 1000' >log 2>&1 &
eventually grep -q ready log
sandfleet kill "$box"
exits 137 wait $!
outcome killed
eventually gone "$box"
exits 137 sandfleet exec "$box" -- true
has err 'has ended: the sandbox was killed'
