# Prints "NAME WALL_MICROSECONDS CPU_MICROSECONDS" for each piece of work, and
# "greedy-NAME SURVIVED 0" for each command that takes all memory.
set -eu -o pipefail
what=$1 files=$2 mib=$3 rounds=$4
PATH=/usr/local/bin:$PATH
cd "$(mktemp -d -p /var/lib)"

# The CPU time of everything on the host.
cpu() {
	if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
		read -r _ spent </sys/fs/cgroup/cpu.stat
	else
		read -r spent </sys/fs/cgroup/cpuacct/cpuacct.usage
		spent=$((spent / 1000))
	fi
}

timed() {
	cpu
	local name=$1 before=$spent began=${EPOCHREALTIME/./}
	shift
	"$@" >output 2>&1 || { cat output >&2; exit 1; }
	local took=$((${EPOCHREALTIME/./} - began))
	cpu
	echo "$name $took $((spent - before))"
}

container() {
	docker load -q -i /root/image.tar >/dev/null
	docker run -d --runtime=runsc --network=none example.com/lab sleep 100000
}

round_trip() {
	box=$(sandfleet create test) peer=$(container)
	for _ in $(seq "$rounds"); do
		timed exec sandfleet exec "$box" -- true </dev/null
		timed docker-exec docker exec "$peer" true </dev/null
	done
}

zeros() { dd if=/dev/zero bs=1M count="$mib" status=none | "$@"; }
all_of() { [ "$("$@" | wc -c)" = $((mib << 20)) ]; }

streams() {
	box=$(sandfleet create test) peer=$(container)
	local sink=(dd of=/dev/null bs=1M) source=(dd if=/dev/zero bs=1M count="$mib")
	sandfleet exec "$box" -d -- nc -ll -p 9000 -e sh -c 'exec dd of=/dev/null bs=1M 2>/dev/null' >/dev/null
	until sandfleet dial "$box" 9000 </dev/null 2>/dev/null; do sleep 0.1; done
	for _ in 1 2 3; do
		timed stdin zeros sandfleet exec "$box" -- "${sink[@]}"
		timed docker-stdin zeros docker exec -i "$peer" "${sink[@]}"
		timed dial zeros sandfleet dial "$box" 9000
		timed stdout all_of sandfleet exec "$box" -- "${source[@]}" </dev/null
		timed docker-stdout all_of docker exec "$peer" "${source[@]}" </dev/null
	done
}

tar_in() { tar -c tree | sandfleet exec "$box" -- tar -xC /tmp; }
tar_out() { sandfleet exec "$box" -- tar -cC /tmp tree </dev/null | tar -xC tar-out; }

copies() {
	mkdir tree tar-out cp-out
	for dir in $(seq $((files / 100))); do
		mkdir "tree/$dir"
		for file in {1..100}; do echo "file $file of directory $dir" >"tree/$dir/$file"; done
	done
	box=$(sandfleet create test)
	timed tar-in tar_in
	timed tar-out tar_out
	sandfleet kill "$box"
	box=$(sandfleet create test)
	timed cp-in sandfleet cp tree "$box:/tmp"
	timed cp-out sandfleet cp "$box:/tmp/tree" cp-out
	diff -r tar-out cp-out >&2
}

greedy() {
	local -A commands=(
		[steady]='awk "BEGIN { s = sprintf(\"%1000s\", \"\"); for (;;) a[n++] = s n }"'
		[fast]='awk "BEGIN { s = sprintf(\"%65000s\", \"\"); for (;;) a[n++] = s n }"'
		[doubling]='awk "BEGIN { s = \"x\"; for (;;) s = s s }"'
		[one-call]='dd if=/dev/zero of=/dev/null bs=1G count=1'
	)
	box=$(sandfleet create small)
	for name in "${!commands[@]}"; do
		for _ in $(seq $((rounds / 5))); do
			sandfleet exec "$box" --result-file result -- sh -c "exec ${commands[$name]}" </dev/null 2>/dev/null || true
			grep -q out_of_memory result || { cat result >&2; exit 1; }
			if sandfleet exec "$box" -- true </dev/null 2>/dev/null; then
				echo "greedy-$name 1 0"
			else
				echo "greedy-$name 0 0"
				box=$(sandfleet create small)
			fi
		done
	done
}

# Each job runs in a fresh copy of the same files. Bare runsc has its default flags.
builds() {
	local -A jobs=(
		[c]='cd /srv/work/c && make -s'
		[python]='cd /srv/work && python3 -m test -q test_argparse test_configparser test_csv test_glob test_json test_zipapp'
		[npm]='cd /srv/work/npm && npm ci --offline --cache ../cache --ignore-scripts --no-audit --no-fund'
	)
	local runsc=(/opt/sandfleet/runtimes/gvisor-*/runsc --network=none "--root=$PWD/state")
	mkdir rootfs
	tar -xC rootfs -f /root/image.tar
	"${runsc[@]}" spec -- sleep 100000
	sed -i -e 's/"readonly": true/"readonly": false/' -e 's/: 1024/: 65536/' config.json
	mkdir -p /srv/work
	for _ in $(seq "$rounds"); do
		for job in c python npm; do
			cp -a rootfs/srv/work work
			mount --bind work /srv/work
			sync
			timed "$job-host" sh -c "${jobs[$job]}" </dev/null
			umount /srv/work
			rm -r work
			"${runsc[@]}" run --detach bare </dev/zero >log 2>&1
			timed "$job-runsc" "${runsc[@]}" exec --env HOME=/root bare sh -c "${jobs[$job]}" </dev/null
			"${runsc[@]}" delete --force bare
			for profile in gvisor evidence bubblewrap; do
				box=$(sandfleet create $profile)
				timed "$job-$profile" sandfleet exec "$box" -- sh -c "${jobs[$job]}" </dev/null
				sandfleet kill "$box"
			done
		done
	done
}

"$what"
sandfleet kill --all
[ -z "$(command -v docker)" ] || docker ps -q | xargs -r docker rm -f >/dev/null
