#!/usr/bin/env bash
# Opens a page in Chromium, in a new sandbox on HOST, clicks on some text, and
# writes a screenshot to standard output.
#
#   browse.sh HOST URL TEXT >page.png
set -euo pipefail
[ $# = 3 ] || { echo "usage: $0 HOST URL TEXT >page.png" >&2; exit 64; }

# ssh hands the remote shell one line, so the arguments are quoted for it.
ssh -- "$1" "sandfleet run browser -- python3 - $(printf '%q ' "$2" "$3")" <"$(dirname "$0")/browse.py"
