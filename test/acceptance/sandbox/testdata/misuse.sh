exits 64 sandfleet run
exits 64 sandfleet run plain echo hello
has err 'sandfleet run plain -- echo'
exits 64 sandfleet exec box
exits 64 sandfleet run plain --timeout 5 -- true
has err 'a number and a unit'
exits 64 sandfleet run plain --env =x -- true
exits 64 sandfleet run plain --secret hunter2 -- true
lacks err hunter2
exits 125 sandfleet run plain --secret name=hunter2 -- true
lacks err hunter2
exits 64 sandfleet run plain --secret ../up=/dev/null -- true
exits 64 sandfleet create plain --name 'Two Words'
exits 64 sandfleet cp here there
exits 64 sandfleet kill
exits 64 sandfleet egress logs
exits 64 sandfleet image biuld

exits 125 sandfleet run plane --result-file result -- true
has err 'no profile "plane"' 'Its profiles are: .*plain'
outcome error
exits 125 sandfleet run ../pool -- true
exits 125 sandfleet kill nothing
exits 125 sandfleet evidence ../records/pool

box=$(create plain --name once)
exits 125 sandfleet create plain --name once
has err 'already have a sandbox named'
sandfleet ps --json >list
has list '"format": 1' "\"id\": \"$box\"" '"name": "once"' '"deadline"'

# Output that cannot be delivered is our failure, whatever the command thinks.
exits 125 sh -c 'sandfleet exec once -- echo lost >/dev/full'
has err 'no space left'

sandfleet kill once
create plain --name once >/dev/null
