# Prints a line "NAME MICROSECONDS" for each start, and "idle BYTES" for each warm sandbox.
set -eu -o pipefail
rounds=$1
PATH=/usr/local/bin:$PATH
cd "$(mktemp -d -p /var/lib)"

# Bare runsc gets the same program and files, with its default flags.
runsc=$(echo /opt/sandfleet/runtimes/gvisor-*/runsc)
docker load -q -i /root/image.tar >/dev/null
mkdir rootfs
docker export "$(docker create example.com/lab)" | tar -xC rootfs
"$runsc" spec -netns /run/netns/bare -- true
ip netns add bare
ip link add bare type veth peer name eth0 netns bare
ip link set bare up
ip -n bare link set lo up
ip -n bare link set eth0 up

timed() {
	local name=$1 began=${EPOCHREALTIME/./}
	shift
	"$@" </dev/null >output 2>&1 || { cat output >&2; exit 1; }
	echo "$name $((${EPOCHREALTIME/./} - began))"
}

# No start competes with the clean-up or the refill that follows another.
settle() {
	until [ "$(sandfleet ps --all | awk 'NR > 1 { print $4 }')" = warm ]; do sleep 0.05; done
	sleep 0.05
}

for round in $(seq "$rounds"); do
	# runsc takes the addresses off the interface.
	ip -n bare address replace 198.18.0.2/30 dev eth0
	ip -n bare route replace default via 198.18.0.1
	settle
	timed runsc "$runsc" run "bare$round"
	settle
	timed cold sandfleet run test -- true
	settle
	timed bubblewrap sandfleet run bubblewrap -- true
	settle
	if [ $((round % 3)) = 1 ]; then
		timed docker docker run --rm --runtime=runsc example.com/lab true
		echo "idle $(systemctl show --value -p MemoryCurrent "sandfleet-sandbox-$(sandfleet ps --all --quiet)")"
		settle
	fi
	timed warm sandfleet run warm -- true
done
