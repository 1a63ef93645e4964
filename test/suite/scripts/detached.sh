box=$(create plain)

prints 1 sandfleet exec "$box" --detach -- sh -c 'echo early; echo complaint >&2; until test -e go; do sleep 0.2; done; echo late; exit 7'
said() { sandfleet logs "$box" "$1" | grep -q "$2"; }
eventually said 1 early
exits 124 sandfleet wait "$box" 1 --timeout 100ms
exits 0 sandfleet commands "$box"
has out '^1 +[0-9]+ +running .*echo early'

# A reader that is killed takes nothing with it, and several may read at once.
sandfleet logs "$box" 1 --follow >lost 2>&1 &
eventually grep -q early lost
kill -KILL $!
sandfleet logs "$box" 1 --follow >followed 2>/dev/null &
follower=$!
sandfleet attach "$box" 1 >attached 2>/dev/null &
sandfleet exec "$box" -- touch go
exits 7 wait $!
wait $follower
prints $'early\nlate\nearly\nlate' cat followed attached

# The exit code and the output stay.
exits 7 sandfleet wait "$box" 1 --result-file result
outcome exited
prints $'early\nlate' sandfleet logs "$box" 1
has err '^complaint$'
exits 125 sandfleet signal "$box" 1 TERM
has err 'has ended, with exit code 7'
exits 0 sandfleet commands "$box" --json
has out '"exit_code": 7'
recorded() { sandfleet evidence "$box" | grep 'detached command 1 ended: exit code 7'; }
eventually recorded

# Output that nobody reads never stops the command, and its loss is reported.
id=$(sandfleet exec "$box" -d -- sh -c 'head -c 1500000 /dev/zero; echo end')
exits 0 sandfleet wait "$box" "$id"
exits 0 sandfleet logs "$box" "$id"
has err "$((1500004 - 1048576)) earlier bytes of output were dropped"
[ "$(wc -c <out) $(tail -c 4 out)" = '1048576 end' ]

# Input outlives an attach, until one closes it.
id=$(sandfleet exec "$box" -d --keep-input -- cat)
echo one >one
sandfleet attach "$box" "$id" <one >first &
eventually grep -q one first
kill $!
echo two | prints $'one\ntwo' sandfleet attach "$box" "$id" --close-input

id=$(sandfleet exec "$box" -d --tty -- sh)
echo 'test -t 0 && exit 5' | exits 5 sandfleet attach "$box" "$id"

id=$(sandfleet exec "$box" -d -- sh -c 'trap "exit 3" USR1; echo ready; sleep 1000 & wait')
eventually said "$id" ready
sandfleet signal "$box" "$id" usr1
exits 3 sandfleet wait "$box" "$id"

id=$(sandfleet exec "$box" -d --timeout 200ms -- sleep 1000)
exits 124 sandfleet wait "$box" "$id" --json
has out '"outcome": "timeout"'

exits 127 sandfleet exec "$box" -d -- no-such-program
exits 125 sandfleet logs "$box" 99
has err 'no such detached command'
exits 64 sandfleet signal "$box" 1 NOISE
exits 64 sandfleet exec "$box" --keep-input -- true

# Whoever waits learns why the sandbox ended.
id=$(sandfleet exec "$box" -d -- sh -c 'echo ready; sleep 1000')
sandfleet attach "$box" "$id" --result-file result >log 2>&1 &
eventually grep -q ready log
sandfleet kill "$box"
exits 137 wait $!
outcome killed
