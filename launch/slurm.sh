#!/usr/bin/env bash
#SBATCH --job-name=her
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#
# From the checkout:  sbatch launch/slurm.sh RUN_FOLDER --env FetchPush-v4 [options of her train]
# Slurm warns the ranks two minutes before the limit, and they checkpoint and stop.
# Submitting the same line again resumes.
set -euo pipefail
run=${1:?usage: sbatch launch/slurm.sh RUN_FOLDER --env ID [options of her train]}
shift
PATH="${SLURM_SUBMIT_DIR:-$PWD}/.venv/bin:$PATH"

folder=--out
[ -f "$run/config.toml" ] && folder=--resume
# The MPICH wheel speaks PMI-2. For Open MPI, set SLURM_MPI_TYPE=pmix.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" her train "$folder" "$run" "$@"
