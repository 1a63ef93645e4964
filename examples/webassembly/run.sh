#!/usr/bin/env bash
# Runs a WASI module under Wasmtime, in a new sandbox on HOST. The module gets
# this script's input and output, and decides its exit code.
#
#   run.sh HOST MODULE [ARGUMENT...]
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 HOST MODULE [ARGUMENT...]" >&2; exit 64; }
host=$1 module=$2
shift 2

# ssh joins its arguments into one line for the remote shell, so each is quoted.
sandfleet() { ssh -- "$host" "sandfleet $(printf '%q ' "$@")"; }

sandbox=$(sandfleet create webassembly </dev/null)
trap 'sandfleet kill "$sandbox" </dev/null' EXIT
sandfleet exec "$sandbox" -- sh -c 'cat >module.wasm' <"$module"
sandfleet exec "$sandbox" -- sh -c 'cat >wasi.py' <"$(dirname "$0")/wasi.py"
sandfleet exec "$sandbox" -- python3 wasi.py "$@"
