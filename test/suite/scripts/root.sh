# Without allow_root, a command can be nobody else.
plain=$(create plain)
exits 77 sandfleet exec "$plain" --user root --result-file result -- true
has err allow_root
outcome denied
exits 77 sandfleet exec "$plain" --user 0 --detach -- true
exits 77 sandfleet exec "$plain" --user 65532:0 -- true
prints 65532 sandfleet exec "$plain" --user sandbox -- id -u
sandfleet kill "$plain"
exits 0 sandfleet run bare -- test ! -e /etc/sudoers.d

box=$(create served)
prints 65532 sandfleet exec "$box" -- id -u
prints '0 /root /root' sandfleet exec "$box" --user root -- sh -c 'touch /etc/made && echo $(id -u) ~ $PWD'
prints '1234 5678' sandfleet exec "$box" -u 1234:5678 -- sh -c 'echo $(id -u) $(id -g)'
exits 126 sandfleet exec "$box" --user stranger -- true
has err 'no user "stranger"'
exits 64 sandfleet exec "$box" --user 'two words' -- true

# That root cannot lift a limit, or reach into the init.
exits 1 sandfleet exec "$box" -u root -- sh -c 'mount -t tmpfs none /tmp && exit 0; exit 1'

# The host's own sudo, installed as a package would be.
programs=$(ls /usr/bin/sudo /usr/libexec/sudo/{sudoers.so,libsudo_util.so.0} /lib/*/security/pam_{unix,deny,permit,limits,env,umask}.so)
libraries=$(ldd $programs | awk '$NF ~ /^\(0x/ && $(NF - 1) ~ /^\// { print $(NF - 1) }')
mkdir -p files/etc/pam.d
echo '@includedir /etc/sudoers.d' >files/etc/sudoers
printf '%s required pam_unix.so\n' auth account session >files/etc/pam.d/sudo
tar -ch --hard-dereference -C / $(printf '%s\n' $programs $libraries | sed 's|^/||' | sort -u) -C "$PWD/files" etc/sudoers etc/pam.d/sudo |
	sandfleet exec "$box" -u root -- tar -xC /
if $SHARES_KERNEL; then
	exits 1 sandfleet exec "$box" -- sudo -n id -u
	has err 'no new privileges'
else
	prints 0 sandfleet exec "$box" -- sudo -n id -u
fi
