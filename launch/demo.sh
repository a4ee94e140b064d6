#!/usr/bin/env bash
# Installs her, trains FetchReach on two ranks, prints its success rate and saves a video.
set -euo pipefail
cd "$(dirname "$0")/.."
launch/setup.sh

number=1
while [ -e "runs/demo-$number" ]; do number=$((number + 1)); done
run=runs/demo-$number

launch/mpirun.sh 2 --env FetchReach-v4 --out "$run"
.venv/bin/her eval "$run"
.venv/bin/her render "$run" --out "$run/reach.mp4"
echo "Next: source .venv/bin/activate && mpirun -n 2 her train --env FetchPush-v4" >&2
