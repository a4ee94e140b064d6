#!/usr/bin/env bash
# Checks the CUDA learner against the CPU's, trains Push on it, kills and resumes that, and writes the figures.
# It takes under ten minutes and needs no network. It uses .venv, or else what launch/gpu-pack.sh packed.
#   launch/gpu-check.sh [--device cuda|cpu] [--out FILE.json] [--steps N]
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH"
if [ ! -d .venv ] && [ -f offline.tar.xz ]; then
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  # Python before 3.11.4 has no --filter, and 3.12 warns without it. The archive is our own.
  python3 -W ignore::DeprecationWarning -m tarfile --extract offline.tar.xz "$folder"
  export PATH="$folder/mpich/bin:$PATH" PYTHONPATH="$PWD:$folder" MPI4PY_LIBMPI="$folder/mpich/lib/libmpi.so.12"
fi
python3 -m her.bench.gpu_check "$@"
