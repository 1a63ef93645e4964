state() { sandfleet ps | awk -v id="$1" '$1 == id { print $4 }'; }
in_state() { [ "$(state "$1")" = "$2" ]; }

# Without its memory, a sandbox keeps its files and variables, even if it is busy writing.
id=$(create plain --env KEPT=variable)
sandfleet exec "$id" -- sh -c 'echo on disk >file; echo in memory >/dev/shm/file'
sandfleet exec "$id" --result-file result -- sh -c 'echo attached; while :; do date >busy; usleep 10000; done' >attached 2>&1 &
eventually grep attached attached
sandfleet pause "$id" --files-only --json >paused
exits 137 wait $!
outcome interrupted
has paused '"state": "paused"' '"files_only": true'
eventually gone "$id"
sandfleet resume "$id"
sandfleet pause "$id" --files-only
prints $'on disk\nvariable' sandfleet exec "$id" -- sh -c 'cat file; echo $KEPT; ls /dev/shm'
sandfleet kill "$id"
rm attached

echo secret >token
id=$(create bare --secret token=token)
exits 125 sandfleet pause "$id" --files-only --secrets-on-disk
has err 'would wake without'
sandfleet kill "$id"

if ! $MEMORY_SNAPSHOTS; then
	id=$(create plain)
	for refused in pause 'snapshot create' fork; do
		# shellcheck disable=SC2086 # the words of a command
		exits 125 sandfleet $refused "$id"
		has err "cannot save a sandbox's memory" files-only
	done
	prints alive sandfleet exec "$id" -- echo alive
	exit
fi

id=$(create plain --name sleeper --env KEPT=variable)
sandfleet exec sleeper -- sh -c 'echo on disk >file; echo in memory >/dev/shm/file; mkfifo go; echo served >/tmp/index.html; httpd -p 8000 -h /tmp'
command=$(sandfleet exec sleeper --detach -- sh -c 'word=remembered; exec <>go; echo before; read -r line; echo "$word $line"; exit 7')
logged() { sandfleet logs sleeper "$command" | grep before; }
eventually logged

# An attached command is told why it was cut. Nothing but the snapshot is left.
sandfleet exec sleeper --result-file result -- sh -c 'echo attached; sleep 1000' >attached 2>&1 &
eventually grep attached attached
sandfleet pause sleeper --json >paused
exits 137 wait $!
outcome interrupted
has paused '"state": "paused"' '"cause": "request"' '"cpus": '
eventually gone "$id"
sandfleet pause sleeper
exits 125 sandfleet create plain --name sleeper
has err 'already have a sandbox named'

# Every kind of use wakes it, and it goes on where it was.
prints $'on disk\nin memory\nvariable\nshared' sandfleet exec sleeper -- sh -c 'cat file /dev/shm/file; echo $KEPT; cat /data/file'
in_state "$id" running
sandfleet pause sleeper
printf 'GET / HTTP/1.0\r\n\r\n' | sandfleet dial sleeper 8000 >answer
has answer served
sandfleet pause sleeper
sleep 2
sandfleet resume sleeper
before=$(date +%s)
now=$(sandfleet exec sleeper -- date +%s)
[ "$now" -ge $((before - 1)) ] && [ "$now" -le $(($(date +%s) + 1)) ] || fail "the sandbox's clock says $now, and the host's $before"
sandfleet exec sleeper -- sh -c 'echo after >go'
exits 7 sandfleet wait sleeper "$command"
prints $'before\nremembered after' sandfleet logs sleeper "$command"
sandfleet ps --json >list
has list '"time_paused_ns": [1-9]'

# Its filter and its evidence carry on too.
exits 1 sandfleet exec sleeper -- nslookup refused.example.com
sandfleet pause sleeper
sandfleet evidence sleeper --json >evidence
has evidence '"ended": false' 'echo on disk' 'woke from its pause' refused.example.com
sandfleet kill sleeper
sandfleet evidence sleeper --json >evidence
has evidence '"ended": true'
[ ! -e "/var/lib/sandfleet/snapshots/paused/$id" ]
exits 137 sandfleet resume sleeper

# A secret reaches the disk only if the caller allows that.
secret=$(head -c 16 /dev/urandom | od -An -tx1 | tr -d ' \n')
echo "$secret" >token
id=$(create bare --secret token=token)
for refused in "pause $id" "snapshot create $id" "fork $id"; do
	# shellcheck disable=SC2086 # the words of a command
	exits 125 sandfleet $refused
	has err secrets-on-disk
done
files=$(sandfleet snapshot create "$id" --files-only)
exits 1 grep -rlF "$secret" "/var/lib/sandfleet/snapshots/saved/$files"
sandfleet snapshot rm "$files"
sandfleet pause "$id" --secrets-on-disk
grep -rlF "$secret" "/var/lib/sandfleet/snapshots/paused/$id" >/dev/null
prints "$secret" sandfleet exec "$id" -- cat /run/secrets/token
sandfleet pause "$id" --secrets-on-disk

# A damaged snapshot is refused by name, and opens again once it is mended.
largest=$(find "/var/lib/sandfleet/snapshots/paused/$id/machine" -type f -printf '%b %p\n' | sort -n | tail -n 1 | cut -d ' ' -f 2)
head -c 8 "$largest" >original
printf damaged! | dd of="$largest" conv=notrunc status=none
exits 125 sandfleet exec "$id" -- true
has err "paused sandbox $id is damaged" "${largest##*/} has changed"
in_state "$id" paused
dd if=original of="$largest" conv=notrunc status=none
sandfleet resume "$id"
