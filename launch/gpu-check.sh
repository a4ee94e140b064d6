#!/usr/bin/env bash
# Checks the CUDA learner against the CPU's, trains Push on it, kills and resumes that, and writes the figures.
# It takes under ten minutes and needs no network.
#   launch/gpu-check.sh [--device cuda|cpu] [--out FILE.json] [--steps N]
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$PWD/.venv/bin:$PATH" exec python3 -m her.bench.gpu_check "$@"
