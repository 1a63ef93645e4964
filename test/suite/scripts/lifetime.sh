start_idle() { idle=$(create brief); }
eventually start_idle # a busy machine may spend the whole lifetime on the boot
began=$SECONDS
exits 124 sandfleet run brief --result-file result -- sh -c 'trap "" TERM; sleep 100000'
[ $((SECONDS - began)) -ge $((BRIEF - 1)) ]
outcome lifetime
has result '"lifetime"$'
has err max_lifetime

# A sandbox that nobody was using ended too, and a late caller learns why.
eventually gone "$idle"
exits 124 sandfleet exec "$idle" --result-file result -- true
outcome lifetime
exits 0 sandfleet kill "$idle"
