#!/usr/bin/env bash
# Trains the teachers and students of docs/results/distil.md, and plays each on every wiring. Run it in this folder:
#   ./distil.sh OUT [SEED...]
set -euo pipefail
out=$1
shift
seeds=("${@:-1}")

sweep() { her sweep --jobs 2 --final-episodes 200 --label "$1" --out "$out/$1" "${@:2}"; }
teacher() { sweep "teacher-$1" --seeds 1 --env FetchPush-v4 --steps 60000 --eval-every 20000 "${@:2}"; }

teacher plain
teacher left --wrapper wirings:left
teacher right --wrapper wirings:right
student=(--seeds "${seeds[@]}" --algo distil --steps 12000 --eval-every 12000 --teachers "$out"/teacher-{plain,left,right}/seed-1)
sweep student "${student[@]}"
sweep student-no-memory "${student[@]}" --window 0
python wirings.py "$out"/*/seed-*/
