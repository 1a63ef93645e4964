trap 'for name in warmed files; do sandfleet snapshot rm $name 2>/dev/null || true; done; xargs -r sandfleet kill <"$work/.created" || true; rm -rf "$work"' EXIT
identity='hostname; ip -o -4 address show eth0 | awk "{ print \$4 }"; head -c 16 /dev/urandom | md5sum'

source=$(create plain --label job=fork)
sandfleet exec "$source" -- sh -c 'echo first >file; echo in memory >/dev/shm/file; mkfifo go'
command=$(sandfleet exec "$source" --detach -- sh -c 'word=remembered; exec <>go; touch waiting; read -r line; echo "$word $line"')
eventually sandfleet exec "$source" -- rm waiting
sandfleet snapshot create "$source" --name files --files-only >/dev/null
exits 125 sandfleet snapshot create "$source" --name files
has err 'already have a snapshot named'
sandfleet snapshot ls >list
has list 'files +plain +files'

with_memory() {
	sandfleet snapshot create "$source" --name warmed >/dev/null
	sandfleet snapshot ls >list
	has list 'warmed +plain +memory'

	# A fork has the memory and the labels, and the original runs on beside it.
	clone=$(sandfleet fork "$source" | tee -a .created)
	sandfleet ps --label job=fork >list
	has list "$source" "$clone"
	for id in "$source" "$clone"; do
		sandfleet exec "$id" -- sh -c "echo $id >go; echo $id >>file"
		sandfleet wait "$id" "$command"
		prints "remembered $id" sandfleet logs "$id" "$command"
	done
	prints $'first\n'"$source" sandfleet exec "$source" -- cat file
	sandfleet kill "$source" "$clone"

	# Clones of one snapshot share neither identity nor writes, and are filtered.
	one=$(create plain --from warmed)
	other=$(create plain --from warmed)
	for id in "$one" "$other"; do
		sandfleet exec "$id" -- sh -c "$identity" >>identities
		sandfleet exec "$id" -- sh -c "echo $id >>file; echo $id >>/dev/shm/file"
	done
	[ "$(sort -u identities | wc -l)" = 6 ] || fail "the clones share something: $(cat identities)"
	has identities "^$one\$" "^$other\$"
	prints $'first\n'"$one"$'\nin memory\n'"$one" sandfleet exec "$one" -- cat file /dev/shm/file
	exits 1 sandfleet exec "$other" -- nslookup refused.example.com
	refused() { sandfleet evidence "$other" | grep 'refused.*refused.example.com'; }
	eventually refused
	sandfleet kill "$one" "$other"

	exits 64 sandfleet create bare --from warmed
	has err 'does not fit profile "bare"' files-only
	exits 64 sandfleet create plain --from warmed --memory-mib $((MEMORY_MIB - 1))
}
if $MEMORY_SNAPSHOTS; then
	names=(warmed files)
	with_memory
else
	names=(files)
	sandfleet kill "$source"
fi

# Files fit other profiles, and bring no processes.
prints first sandfleet run bare --from files -- sh -c 'cat /home/sandbox/file; ! test -e /dev/shm/file && ! ps | grep "[r]emembered"'
exits 125 sandfleet create plain --from missing
has err 'no snapshot "missing"'

for name in "${names[@]}"; do
	sandfleet snapshot export "$name" -o image.tar
	layer=$(tar -xOf image.tar manifest.json | sed 's/.*"Layers":\["\([^"]*\)".*/\1/')
	tar -xOf image.tar "$layer" | tar -tvz --numeric-owner >listing
	has listing '65532/65532 +6 .* (\./)?home/sandbox/file$' ' (\./)?bin/busybox$'
	lacks listing 'data/file|shm/file|sandfleet/init'
done
exits 125 sandfleet snapshot export files --max-mib 1 -o small.tar
has err 'larger than 1 MiB'
[ ! -e small.tar ]
sandfleet snapshot rm "${names[@]}"
exits 125 sandfleet snapshot rm files
