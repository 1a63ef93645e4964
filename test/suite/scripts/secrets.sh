head -c 24 /dev/urandom | base64 >token
box=$(create plain --secret token=token --secret "piped.txt="<(echo piped))
prints "$(cat token)" sandfleet exec "$box" -- cat /run/secrets/token
prints piped sandfleet exec "$box" -- cat /run/secrets/piped.txt
exits 0 sandfleet exec "$box" -- grep /run/secrets /proc/mounts
has out tmpfs
exits 1 sandfleet run plain -- test -e /run/secrets/token

# The workload puts it in a program's arguments, which evidence would record.
exits 0 sandfleet exec "$box" -- sh -c '/bin/env true "Bearer $(cat /run/secrets/token)"; sync'

# The writable layer may be a file that has no name but in /proc.
layer=$(find /proc/[0-9]*/fd -lname "/var/lib/sandfleet/sandboxes/$box/*" -xtype f 2>/dev/null) || true
found=$(
	find /var/lib/sandfleet/{sandboxes/$box,evidence,egress,records} /run/sandfleet /var/log -type f -size -100M 2>/dev/null |
		xargs grep -lsFf token /proc/[0-9]*/{cmdline,environ}
	for file in $layer; do head -c 64M "$file" | grep -aFf token; done
	journalctl --no-pager | grep -Ff token
) || true
[ -z "$found" ] || fail "the secret is in $found"
sandfleet evidence "$box" >shown
exits 1 grep -Ff token shown
