# The profile has no network, and its service listens on the loopback interface only.
peer=/srv/suite-peer/peer
box=$(create served)
printf 'GET /hello/7 HTTP/1.0\r\n\r\n' | exits 0 sandfleet dial "$box" 8000
has out '^HTTP/1.0 200' '^hello 7$'
prints serving sandfleet logs "$box" service

head -c $((3000000 / SLOW)) /dev/urandom >bytes
prints "$(sha256sum <bytes)" sandfleet dial "$box" 8001 <bytes

exits 69 sandfleet dial "$box" 8002
has err 'nothing listens on port 8002'
exits 64 sandfleet dial "$box" 65536
exits 64 sandfleet forward "$box" 8000 --listen nowhere
exits 125 sandfleet forward no-such-sandbox 8000 --listen 127.0.0.1:0

for port in 8000 8001 8002; do
	sandfleet forward "$box" $port --listen 127.0.0.1:0 >address$port 2>log$port &
	forwards+=($!)
	eventually test -s address$port
done
$peer check "$(cat address8000)" 500
prints "$(sha256sum <bytes)" $peer digest "$(cat address8001)" <bytes
exits 1 $peer digest "$(cat address8002)"
has log8002 'nothing listens on port 8002'
exits 125 sandfleet forward "$box" 8000 --listen "$(cat address8000)"
has err 'address already in use'

# A connection that the end of the sandbox cuts does not look complete.
mkfifo open
exec 7<>open
printf 'GET /hello/1 HTTP/1.1\r\nHost: peer.example.com\r\n\r\n' >&7
sandfleet dial "$box" 8000 <open >cut 2>&1 &
eventually grep -q 'hello 1' cut
sandfleet kill "$box"
exits 137 wait $!
# A forward ends with its sandbox, even while clients keep coming.
eventually not bash -c ": </dev/tcp/$(tr : / <address8000)"
for forward in "${forwards[@]}"; do exits 137 wait "$forward"; done
