# Prints a line "NAME MICROSECONDS" for each measurement of a Python that holds 200 MiB.
set -eu -o pipefail
rounds=$1
PATH=/usr/local/bin:$PATH
cd "$bare"
load='import time; data = [str(i) * 10 for i in range(1600000)]; print("loaded", flush=True); time.sleep(1e6)'

timed() {
	local name=$1 began=${EPOCHREALTIME/./}
	shift
	"$@" >output 2>&1 || { cat output >&2; exit 1; }
	echo "$name $((${EPOCHREALTIME/./} - began))"
}
afresh() {
	sandfleet create test --name ours
	sandfleet exec ours --detach -- python3 -c "$load" >command
	until sandfleet logs ours "$(cat command)" | grep loaded; do sleep 0.05; done
}
checkpoint_to_disk() { bare_checkpoint "$@" && sync "$2"/* "$2"; }
restore_ten() {
	for i in $(seq 0 9); do bare_restore "clone$i" image & done
	for i in $(seq 0 9); do wait -n; done
}

for _ in $(seq "$rounds"); do
	for save in bare_checkpoint checkpoint_to_disk; do
		rm -rf image
		bare_prepare theirs test python3 -c "$load"
		bare_run theirs
		bare_await theirs loaded
		sync
		timed $save $save theirs image
		bare_remove theirs
	done
	bare_prepare theirs test python3 -c "$load"
	timed restore bare_restore theirs image
	bare_remove theirs
	for i in $(seq 0 9); do bare_prepare "clone$i" test python3 -c "$load"; done
	timed restore_ten restore_ten
	for i in $(seq 0 9); do bare_remove "clone$i"; done

	timed afresh afresh
	sync
	timed pause sandfleet pause ours
	while grep -qs sandfleet-sandbox /proc/[0-9]*/cgroup; do sleep 0.05; done
	timed resume sandfleet resume ours
	sleep 1 # the rest of its memory loads in the background
	timed fork sandfleet fork ours --count 10
	sandfleet kill --all
done
