box=$(create plain --name witness)
exits 1 sandfleet exec witness -- nslookup -type=a refused.example.com
exits 0 sandfleet evidence witness
has out 'egress .*refused refused.example.com' 'No end is recorded'
sandfleet kill witness

sandfleet evidence "$box" >shown
lacks shown 'No end is recorded'
grep -Eo 'started from|command nslookup|refused refused.example.com|command ended: exit code 1|ended: the sandbox was killed' shown | uniq >order
prints 'started from
command nslookup
refused refused.example.com
command ended: exit code 1
ended: the sandbox was killed' cat order

# It says what this runtime cannot show.
sandfleet evidence witness --json >report
has report '"format": 1' '"ended": true' '"dropped": 0'
if $INSIDE_EVIDENCE; then has shown ' exec .*nslookup'; else has shown 'only lifecycle and network'; fi
