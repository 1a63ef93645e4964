export FROM_HOST=leaked
first=$(create plain)
second=$(create plain)

# The image's user is root, so the sandbox gets an unprivileged one, with a home.
exits 0 sandfleet exec "$first" -- sh -c 'test "$(id -u)" != 0 && echo mine >~/note && echo mine >/tmp/note && env'
has out '^FROM_PROFILE=a b$' '^PATH=/usr/local/bin:/usr/bin:/bin$'
lacks out 'FROM_HOST|INVOCATION_ID'
prints mine sandfleet exec "$first" -- sh -c 'cat ~/note'
exits 1 sandfleet exec "$second" -- sh -c 'test -e ~/note || test -e /tmp/note'

random() { sandfleet exec "$1" -- sh -c 'head -c 16 /dev/urandom | md5sum'; }
one=$(random "$first")
other=$(random "$second")
[ "$one" != "$other" ]
sandfleet kill "$second"

# The mount's own permissions would let anyone write.
prints shared sandfleet exec "$first" -- cat /data/file
exits 1 sandfleet exec "$first" -- sh -c 'echo changed >/data/file || touch /data/new'
has err 'Read-only file system'
prints shared cat /srv/suite/file

# Even root changes only its own layer, and with no policy has no network.
image=$(sha256sum /var/lib/sandfleet/images/*/rootfs.*)
exits 0 sandfleet run bare -- sh -c 'test "$(id -u)" = 0 && rm /bin/vi && echo spoiled >/etc/group && cat /proc/net/dev'
has out 'lo:'
lacks out eth
exits 0 sandfleet exec "$first" -- sh -c 'test -e /bin/vi && grep -q nogroup /etc/group'
[ "$(sha256sum /var/lib/sandfleet/images/*/rootfs.*)" = "$image" ]
