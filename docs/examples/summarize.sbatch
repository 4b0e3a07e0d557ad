#!/usr/bin/env bash
#SBATCH --job-name=segeval-summarize
#SBATCH --mem=1G
#SBATCH --time=0:10:00
exec segeval summarize "$1" -o "$1"
