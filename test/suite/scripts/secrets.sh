head -c 24 /dev/urandom | base64 >token
box=$(create plain --secret token=token --secret "piped.txt="<(echo piped))
prints "$(cat token)" sandfleet exec "$box" -- cat /run/secrets/token
prints piped sandfleet exec "$box" -- cat /run/secrets/piped.txt
exits 0 sandfleet exec "$box" -- grep /run/secrets /proc/mounts
has out tmpfs
exits 1 sandfleet run plain -- test -e /run/secrets/token

# The workload puts it in a program's arguments, which evidence would record, and
# so does a caller. A marker that is no secret takes the same ways and one more, to
# show that each search can find something.
head -c 24 /dev/urandom | base64 >marker
exits 0 sandfleet exec "$box" -- sh -c '/bin/env true "Bearer $(cat /run/secrets/token)"; echo "$0" >~/marker; sync' "$(cat marker)"
exits 0 sandfleet exec "$box" -- true "$(cat token)"
env "MARKER=$(cat marker)" sh -c 'sleep $((200 * '$SLOW')) & echo $! >holder; wait' "$(cat marker)" >/dev/null 2>&1 &
eventually test -s holder
sandfleet evidence "$box" >shown
has shown 'command true \[secret\]'

# places FILE names the kinds of place that hold the text in FILE.
places() {
	# The writable layer is mostly holes, and may have no name but in /proc.
	for file in $(grep -ls "sandbox-$box" /proc/[0-9]*/cgroup | sed 's/cgroup$/fd/' | xargs -I @ find @ -lname '*filestore*' 2>/dev/null) /var/lib/sandfleet/sandboxes/"$box"/scratch.ext4; do
		[ "$(tar -chS "$file" 2>/dev/null | grep -acFf "$1")" = 0 ] || echo layer
	done | uniq
	find /var/lib/sandfleet /run/sandfleet /var/log \( -name images -o -name blobs -o -name journal -o -name '*.ext4' \) -prune -o -type f -size -100M -print 2>/dev/null |
		xargs grep -lsFf "$1" | sed 's/.*/files/' | uniq
	grep -qsFf "$1" /proc/[0-9]*/cmdline && echo arguments
	grep -qsFf "$1" /proc/[0-9]*/environ && echo environment
	[ "$(journalctl --no-pager --all -o verbose | grep -cFf "$1")" = 0 ] || echo journal
	grep -qFf "$1" shown && echo evidence
	true
}
marker_is_found() { [ "$(places marker | xargs | tee /dev/stderr)" = 'layer files arguments environment journal evidence' ]; }
eventually marker_is_found
found=$(places token || true)
kill "$(cat holder)"
[ -z "$found" ] || fail "the secret is in: $found"
