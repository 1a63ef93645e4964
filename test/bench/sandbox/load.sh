# Prints a line "NAME VALUE" for each sample. Times are in microseconds.
set -eu -o pipefail
rounds=$1 crowd=$2
PATH=/usr/local/bin:$PATH
cd "$(mktemp -d -p /var/lib)"

# cpu sets $cpu to the CPU time of all the host's processes, without starting one.
cpu() {
	if [ -e /sys/fs/cgroup/cpu.stat ]; then
		read -r _ cpu </sys/fs/cgroup/cpu.stat
	else
		read -r cpu </sys/fs/cgroup/cpuacct/cpuacct.usage
		cpu=$((cpu / 1000))
	fi
}

# measure NAME COMMAND... prints NAME.wall and NAME.cpu.
measure() {
	local name=$1 began=${EPOCHREALTIME/./} spent
	cpu && spent=$cpu
	"${@:2}" </dev/null >"output.$name" 2>&1 || { cat "output.$name" >&2; exit 1; }
	cpu && echo "$name.wall $((${EPOCHREALTIME/./} - began))" && echo "$name.cpu $((cpu - spent))"
}

# cleaned runs a command, and waits until its sandboxes have been removed.
cleaned() {
	"$@" || return
	while compgen -G '/run/sandfleet/sandboxes/*' >/dev/null; do sleep 0.05; done
	sleep 0.1
}

# Bare runsc gets the same program and files, with its default flags, and a
# network namespace for each of the loops.
runsc=$(echo /opt/sandfleet/runtimes/*/runsc)
loops=$(nproc)
mkdir rootfs
sandfleet run test -- tar -cC / bin | tar -xC rootfs
for loop in $(seq "$loops"); do
	mkdir "bundle$loop"
	(cd "bundle$loop" && "$runsc" spec -netns "/run/netns/bare$loop" -- true && cp -a ../rootfs .)
	ip netns add "bare$loop"
	ip link add "bare$loop" type veth peer name eth0 netns "bare$loop"
	ip link set "bare$loop" up
	printf 'link set %s up\n' lo eth0 | ip -n "bare$loop" -batch -
done
# runsc takes the addresses off the interface.
address() { printf 'address replace 198.18.0.2/30 dev eth0\nroute replace default via 198.18.0.1\n' | ip -n "bare$1" -batch -; }
bare() { "$runsc" run --bundle "$PWD/bundle$1" "bare$1-$RANDOM$RANDOM"; }
addressed() { address "$1" && bare "$1"; }
ours() { sandfleet run test -- true; }

# sustain COMMAND runs it $rounds times in each of the loops, side by side.
sustain() {
	local loop jobs=()
	for loop in $(seq "$loops"); do
		(for _ in $(seq "$rounds"); do "$1" "$loop" || exit; done) &
		jobs+=($!)
	done
	for loop in "${jobs[@]}"; do wait "$loop" || return; done
}

cleaned true
for _ in $(seq "$rounds"); do
	address 1
	measure bare cleaned bare 1
	measure cold cleaned ours
done
echo "loops $loops"
for _ in 1 2; do
	measure sustained-bare sustain addressed
	measure sustained cleaned sustain ours
done

# create prints samples of a start beside the sandboxes that run.
create() {
	for _ in $(seq "$rounds"); do
		measure "$1" sandfleet create test --name measured
		sandfleet kill measured
		sleep 0.1
	done
}
measure quiet sleep 5
create first
for _ in $(seq $((crowd - 1))); do sandfleet create test >/dev/null; done
create last
sandfleet create test >/dev/null
sleep 10
measure idle sleep 10
for box in $(sandfleet ps --quiet); do sandfleet exec "$box" -- sh -c 'sleep 100000 >/dev/null 2>&1 &' </dev/null; done
sleep 10
measure waiting sleep 10
sandfleet kill --all
