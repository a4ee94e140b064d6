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
  python3 -m tarfile --filter data --extract offline.tar.xz "$folder"
  export PATH="$folder/mpich/bin:$PATH" PYTHONPATH="$PWD:$folder" MPI4PY_LIBMPI="$folder/mpich/lib/libmpi.so.12"
fi
python3 -m her.bench.gpu_check "$@"
