#!/usr/bin/env bash
# Score a cohort as a Slurm array, then join the shards.
#   submit.sh REF PRED OUT SHARDS [TASKS]
# To repeat only some tasks, keep SHARDS as it was and list them: submit.sh REF PRED OUT 8 3,7
set -euo pipefail
ref=$1 pred=$2 out=$3 shards=$4 tasks=${5:-1-$4}
here=$(dirname "$0")

array=$(sbatch --parsable --array="$tasks" "$here/score.sbatch" "$ref" "$pred" "$out" "$shards")
# afterany, not afterok: if a task was lost, summarize names the shards to repeat.
sbatch --parsable --dependency="afterany:${array%%;*}" "$here/summarize.sbatch" "$out"
