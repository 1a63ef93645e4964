box=$(create plain)

# Every byte value survives, in both directions and in arguments.
head -c $((2000000 / SLOW)) /dev/urandom >bytes
sandfleet exec "$box" -- cat <bytes | cmp - bytes
prints "$(printf '\377 x')" sandfleet exec "$box" -- echo "$(printf '\377 x')"

# Nothing is buffered: each answer comes before the next question is asked.
coproc sandfleet exec "$box" -- sh -c 'while read -r line; do printf "%s!" "$line"; done'
talker=$COPROC_PID
for word in one two; do
	echo $word >&"${COPROC[1]}"
	read -r -d '!' answer <&"${COPROC[0]}"
	[ "$answer" = $word ]
done
eval "exec ${COPROC[1]}>&-"
wait "$talker"

# A command that ends with a code of ours is not taken for one of our failures.
exits 124 sandfleet exec "$box" --result-file result -- sh -c 'exit 124'
outcome exited
exits 137 sandfleet exec "$box" --result-file result -- sh -c 'kill -9 $$'
outcome signaled
has result '"signal": 9'
exits 126 sandfleet exec "$box" -- /etc/passwd

# A reader that has seen enough stops the writer, as on a local pipe.
{ sandfleet exec "$box" -- yes || echo $? >code; } | head -n 1 >/dev/null
has code '^141$'

prints '/tmp one=1 2' sandfleet exec "$box" --workdir /tmp --env 'A=one=1' -e B=2 -- sh -c 'echo "$PWD $A $B"'
MINE=passed prints passed sandfleet exec "$box" --env MINE -- sh -c 'echo $MINE'
exits 126 sandfleet exec "$box" --workdir /missing -- true
has err /missing

exits 1 sandfleet exec "$box" -- test -t 0
exits 0 sandfleet exec "$box" --tty -- sh -c 'test -t 0 && test -t 1 && stty size'
has out '^24 80'

# A timeout kills the command and its children, and spares the sandbox.
exits 124 sandfleet exec "$box" --timeout ${SLOW}s --result-file result -- sh -c 'sleep 1001 & sleep 1002'
outcome timeout
eventually none_runs "$box" sleep

# What a command leaves in the background stays, and does not hold it up.
exits 0 sandfleet exec "$box" -- sh -c 'sleep 1003 &'
eventually sandfleet exec "$box" -- pidof sleep
