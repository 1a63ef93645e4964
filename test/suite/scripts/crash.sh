box=$(create plain)
sandfleet exec "$box" --result-file result -- sh -c 'echo ready; sleep 1000' >log 2>&1 &
eventually grep -q ready log

# With its supervisor goes the sandbox, and the daemon removes the rest.
systemctl kill --kill-who=main --signal=KILL "sandfleet-sandbox-$box"
exits 125 wait $!
outcome error
eventually gone "$box"
