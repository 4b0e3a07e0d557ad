#!/bin/sh
# Score one submission: evaluate.sh CONFIG PREDICTIONS OUT
set -eu
mkdir -p "$3"
# A run that fails must leave no metrics.json, not even that of an earlier run.
rm -f "$3/metrics.json"
metrics=$(segeval evaluate --config "$1" -p "$2" -o "$3" --json)
printf '%s\n' "$metrics" > "$3/metrics.json"
