#!/usr/bin/env bash
#SBATCH --job-name=segeval-score
#SBATCH --cpus-per-task=1
#SBATCH --mem=1G
#SBATCH --time=1:00:00
#SBATCH --requeue
# The number of shards is an argument, since SLURM_ARRAY_TASK_COUNT changes when only some tasks are repeated.
# exec lets Slurm's SIGTERM reach segeval.
exec segeval evaluate -r "$1" -p "$2" -o "$3" --shard "$SLURM_ARRAY_TASK_ID/$4"
