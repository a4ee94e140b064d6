#!/usr/bin/env bash
#SBATCH --job-name=her
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#
# From the checkout:  sbatch launch/slurm.sh RUN_FOLDER --env FetchPush-v4 [options of her train]
# Two minutes before the time limit the ranks checkpoint, and the job requeues itself.
# After scancel they checkpoint too, and submitting the same line again resumes.
set -uo pipefail
run=${1:?usage: sbatch launch/slurm.sh RUN_FOLDER --env ID [options of her train]}
shift
PATH="${SLURM_SUBMIT_DIR:-$PWD}/.venv/bin:$PATH"

folder=--out
[ -f "$run/config.toml" ] && folder=--resume
# The MPICH wheel speaks PMI-2. For Open MPI, set SLURM_MPI_TYPE=pmix.
# In the background, so that this script can act on signals meanwhile.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" her train "$folder" "$run" "$@" &
step=$!

out_of_time=
trap 'out_of_time=1; kill -USR1 "$step"' USR1
# Slurm has sent SIGTERM to the ranks as well. The script must outlive their checkpoint.
trap 'out_of_time=' TERM
while true; do
  wait "$step"
  status=$?
  kill -0 "$step" 2>/dev/null || break # or else a trap cut the wait short
done

if [ -n "$out_of_time" ] && [ "$status" = $((128 + $(kill -l USR1))) ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
