# run passes on input, both outputs and the exit code.
echo question | exits 7 sandfleet run plain --result-file result -- sh -c 'cat; echo complaint >&2; exit 7'
has out '^question$'
lacks out complaint
[ "$(cat err)" = complaint ]
outcome exited
has result '"exit_code": 7' '"start": "cold"'
eventually gone "$(field id result)"

# With no command it runs the image's own, which is a shell.
echo 'echo $((6 * 7))' | prints 42 sandfleet run plain

exits 127 sandfleet run plain --result-file result -- no-such-program
outcome not_started
has err no-such-program

exits 124 sandfleet run plain --timeout ${SLOW}s --result-file result -- sleep 1000
outcome timeout
eventually gone "$(field id result)"
