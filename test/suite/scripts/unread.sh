box=$(create plain)
mkfifo pipe
exec 7<>pipe # open, and never read

# The error has to go into the full pipe too.
stuck() { timeout --preserve-status -s KILL $((90 * SLOW)) "$@" >pipe 2>&1; }
stuck sandfleet run plain --timeout ${SLOW}s --result-file result -- yes &
timed=$!
sandfleet exec "$box" -- sh -c 'touch started; exec yes' >pipe &
signalled=$!
eventually sandfleet exec "$box" -- test -e started
exits 124 stuck sandfleet cp --timeout ${SLOW}s "$box:/bin/busybox" -

kill -TERM $signalled
exits 143 wait $signalled
eventually none_runs "$box" yes
exits 124 wait $timed
outcome timeout
