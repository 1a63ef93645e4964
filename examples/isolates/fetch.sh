#!/usr/bin/env bash
# Fetches a URL from a V8 isolate, in a new sandbox on HOST.
#
#   fetch.sh HOST deno|workerd URL
set -euo pipefail
usage="usage: $0 HOST deno|workerd URL"
[ $# = 3 ] || { echo "$usage" >&2; exit 64; }
host=$1 engine=$2 url=$3
cd "$(dirname "$0")"

# ssh joins its arguments into one line for the remote shell, so each is quoted.
sandfleet() { ssh -- "$host" "sandfleet $(printf '%q ' "$@")"; }

case $engine in
deno)
	sandfleet run isolates -- deno run --allow-net - "$url" <fetch.ts
	;;
workerd)
	sandbox=$(sandfleet create isolates </dev/null)
	trap 'sandfleet kill "$sandbox" </dev/null' EXIT
	tar -c workerd.capnp worker.js | sandfleet cp - "$sandbox:."
	sandfleet exec "$sandbox" --detach -- workerd serve workerd.capnp </dev/null >/dev/null
	sandfleet exec "$sandbox" --timeout 1m -- sh -c 'until curl -so /dev/null localhost:8080; do sleep 0.1; done' </dev/null
	sandfleet exec "$sandbox" -- curl -sS --fail-with-body --data-raw "$url" localhost:8080 </dev/null
	;;
*)
	echo "$usage" >&2
	exit 64
	;;
esac
