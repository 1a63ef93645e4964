# A drain also counts a sandbox of the last script that is still ending.
empty() { [ -z "$(sandfleet ps --all --quiet)" ]; }
eventually empty

as ann sandfleet create small --name busy >/dev/null
exits 77 as ann sandfleet drain
exits 124 sandfleet drain --wait --timeout 100ms
has err 'still has 1 sandbox'
exits 75 as ann sandfleet run small -- true
has err draining
exits 0 sandfleet status
has out ': drained$'

sandfleet drain --wait --json >drained 2>waiting &
eventually grep -q waiting waiting
as ann sandfleet exec busy -- true
[ ! -s drained ]
as ann sandfleet kill busy
wait $!
has drained '"drained": true' '"sandboxes": 0'

prints 'The host takes new sandboxes, and has 0 sandboxes.' sandfleet undrain
as ann sandfleet run small -- true
exits 0 as bob sandfleet events
has out 'drain .* by root' 'undrain .* by root'
