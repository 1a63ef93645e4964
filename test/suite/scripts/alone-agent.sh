box=$(create plain)
id=$(sandfleet exec "$box" -d -- sh -c 'echo before; until test -e go; do sleep 0.2; done; echo after; exit 4')
sandfleet attach "$box" "$id" >attached &
reader=$!
eventually grep -q before attached

# A daemon that has stopped holds up neither a timeout nor a signal.
daemon=$(systemctl show -p MainPID --value sandfleet)
kill -STOP "$daemon"
sandfleet exec "$box" -- true &
unbounded=$!
status=0
sandfleet run plain --timeout 100ms -- true 2>err || status=$?
kill -TERM $unbounded
kill -CONT "$daemon"
[ $status = 124 ] || fail "with a stopped daemon: exit code $status: $(cat err)"
has err 'the agent did not answer'
exits 143 wait $unbounded

# A detached command, and its reader, outlive the daemon.
systemctl restart sandfleet
sandfleet exec "$box" -- touch go
exits 4 wait $reader
prints $'before\nafter' cat attached
exits 4 sandfleet wait "$box" "$id"
