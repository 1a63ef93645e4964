eventually warm_ids warm
ready=$(warm_ids warm)
exits 0 sandfleet run warm --result-file result -- sh -c 'touch ~/used; head -c 16 /dev/urandom | md5sum'
has result '"start": "warm"' "\"id\": \"$ready\""
mv out first
eventually gone "$ready"

# The pool refills with a sandbox that shares nothing with the last.
eventually warm_ids warm
echo late >secret
sandfleet create warm --name warmed --secret late=secret --json >result
box=$(field id result | tee .created)
has result '"start": "warm"' '"state": "running"'
[ "$box" != "$ready" ]
exits 0 sandfleet exec warmed -- sh -c 'test ! -e ~/used && grep -q late /run/secrets/late && head -c 16 /dev/urandom | md5sum'
exits 1 cmp -s out first

exits 0 sandfleet ps
has out "^$box +warmed +warm +running +root .* unlimited$"
