#!/bin/bash
# Trains on every GPU of every node, and resumes when Slurm starts it again.
#
#   sbatch docs/train.sbatch nbs/train_vctn.ipynb runs/kinetics -p data /data/kinetics -p preset paper
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=96
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

notebook=$1 run_dir=$2
shift 2
mkdir -p "$run_dir"
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=$((20000 + SLURM_JOB_ID % 5000 * 2)) # a second stage takes the next port

# The single quotes leave each node to fill in its own number.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c \
    'papermill "$1" "$2/machine-$SLURM_NODEID.ipynb" -p machine_rank "$SLURM_NODEID" "${@:3}"' \
    train "$notebook" "$run_dir" -r run_dir "$run_dir" -p devices "$SLURM_GPUS_ON_NODE" \
    -p machines "$SLURM_JOB_NUM_NODES" -p rendezvous "$first_node:$port" "$@"
