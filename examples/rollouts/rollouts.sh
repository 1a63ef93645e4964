#!/bin/sh
# Prepares one state, and runs many rollouts from it. Run it on a host of the pool.
#
#   rollouts.sh [COUNT [AT_ONCE]]
set -eu
count=${1:-50} at_once=${2:-4}

# The environment is a process that keeps its score in memory, and takes one action a line.
# shellcheck disable=SC2016 # the sandbox's shell expands these
environment='score=$(wc -l <levels)
exec <>actions 1<>scores
while read -r action; do echo $((score += action)); done'
# shellcheck disable=SC2016
step='echo "$1" >actions; head -n 1 scores'

source=$(sandfleet create rollouts)
trap 'sandfleet kill "$source"' EXIT
sandfleet exec "$source" -- mkfifo actions scores
sandfleet exec "$source" --detach -- sh -c "$environment" >/dev/null
sandfleet exec "$source" -- sh -c "$step" step 500 >/dev/null # the slow way to the interesting state

snapshot=$(sandfleet snapshot create "$source")
trap 'sandfleet snapshot rm "$snapshot"' EXIT
sandfleet kill "$source"

# Each rollout starts in that state, takes an action of its own, and is thrown away.
seq "$count" | xargs -P "$at_once" -I ACTION sandfleet run rollouts --from "$snapshot" --timeout 1m -- sh -c "$step" step ACTION
