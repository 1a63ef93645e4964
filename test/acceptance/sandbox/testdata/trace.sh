exits 1 sandfleet run plain --result-file result -- sh -c "
	echo x >/tmp/written; /bin/cat /etc/group; /bin/wget -qO- http://$server/
	/bin/env true \"\$(printf 'forged\n\033[2J')\"; /bin/wget -qO- http://refused.example.com/"
sandfleet evidence "$(field id result)" >shown
sed -En 's/^[^ ]+ +([a-z]+) +[^ ]+ +/\1 /p' shown |
	grep -Eo "^open /tmp/written|^exec [^ ]+ /bin/cat /etc/group|^egress allowed $server(:80)?|^connect [^ ]*:80|^egress refused refused.example.com" |
	sed -E 's/^(exec|connect) .*/\1/' | uniq >order
prints "open /tmp/written
exec
egress allowed $server
connect
egress allowed $server:80
egress refused refused.example.com" cat order
lacks shown ' open .*/etc/group'
has shown 'forged\\n\\x1b'

# A flood is cut off and counted, and hides neither what came before nor the programs after.
exits 0 sandfleet run plain --result-file result -- sh -c '
	long=$(printf %0250d 0); mkdir -p $long/$long/$long; echo >/tmp/first
	for i in $(seq 2200); do : >$long/$long/$long/$long; done; /bin/env true last'
sandfleet evidence "$(field id result)" >shown
has shown '^[0-9]+ events were dropped' '/tmp/first' 'exec .* true last' 'ended: exit code 0'
[ "$(stat -c %s "/var/lib/sandfleet/evidence/$(field id result).jsonl")" -lt 2200000 ]

exits 0 sandfleet run warm --result-file result -- true
exits 125 sandfleet evidence "$(field id result)"
has err 'evidence = true'
