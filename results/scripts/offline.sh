#!/usr/bin/env bash
# Records the datasets of docs/results/recorded-data.md, and trains on them. Run it in this folder:
#   ./offline.sh OUT [SEED...]
set -euo pipefail
out=$1
shift
export MINARI_DATASETS_PATH=$out/datasets

record() { [ -d "$MINARI_DATASETS_PATH/$1" ] || her record "$2" --dataset "$1" "${@:3}"; }
learn() { her sweep --seeds "${seeds[@]}" --jobs 2 --final-episodes 200 --env "$1" --dataset "$2" --label "$3" --out "$out/$1/$3" "${@:4}"; }

seeds=("${@:-1}")
cloning=(--algo cloning:Cloning --relabel none --moved-redraws 0)
record push-v0 FetchPush-v4 --episodes 500 --noise 0.2
record pick-v0 FetchPickAndPlace-v4 --episodes 500 --noise 0.2
record mixed-v0 FetchPush-v4 --episodes 50 --noise 0.2 --random-episodes 450
for case in "FetchPush-v4 push-v0 noisy" "FetchPickAndPlace-v4 pick-v0 noisy" "FetchPush-v4 mixed-v0 mostly-random"; do
  read -r task dataset name <<<"$case"
  learn "$task" "$dataset" "offline-$name" --updates 2e4 --eval-every 10000
  learn "$task" "$dataset" "offline-$name-cloning" --updates 2e4 --eval-every 10000 "${cloning[@]}"
done

her sweep --seeds 1 --final-episodes 200 --env her/Catch-v0 --algo dqn --label teacher --out "$out/catch/teacher"
record catch-v0 "$out"/catch/teacher/seed-1/checkpoint --episodes 1000 --noise 0.2
learn her/Catch-v0 catch-v0 offline-dqn --algo dqn --updates 5000 --eval-every 2500
