#!/usr/bin/env bash
# Runs a command on a copy of a directory, on the first host that has room, and
# brings back what the command leaves in out/.
#
#   task.sh DIRECTORY RESULTS COMMAND HOST...
set -euo pipefail

if [ $# -lt 4 ]; then
	echo "usage: $0 DIRECTORY RESULTS COMMAND HOST..." >&2
	exit 64
fi
directory=$1 results=$2 command=$3
shift 3
read -ra ssh <<<"${SSH:-ssh}"

# ssh joins its arguments into one line for the remote shell, so each is quoted.
remote() {
	local line=sandfleet word
	for word; do line+=" '${word//\'/\'\\\'\'}'"; done
	"${ssh[@]}" -o BatchMode=yes "$host" "$line"
}

sandbox=
for host; do
	code=0
	sandbox=$(remote create "${PROFILE:-coding}" </dev/null) || code=$?
	case $code in
	0) break ;;
	75 | 255) echo "$host is full, draining or unreachable: trying the next host" >&2 ;;
	*) exit $code ;;
	esac
done
if [ -z "$sandbox" ]; then
	echo "no host has room" >&2
	exit 75
fi
# If this script is killed outright, the profile's max_lifetime ends the sandbox.
trap 'remote kill "$sandbox" </dev/null' EXIT
echo "running in $sandbox on $host" >&2

tar -C "$directory" -c . | remote cp - "$sandbox:/work"
code=0
remote exec "$sandbox" --workdir /work --timeout "${TIMEOUT:-10m}" -- sh -c "mkdir -p out && $command" || code=$?

# The archive is the workload's, so it is kept as a file and not unpacked here.
remote cp "$sandbox:/work/out/." - >"$results" </dev/null
exit $code
