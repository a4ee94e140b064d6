#!/usr/bin/env bash
# Writes offline.tar.xz, with which launch/gpu-check.sh runs on an x86-64 Linux host that has no network and no MPI.
# That host needs only Python, torch and NumPy.
#   launch/gpu-pack.sh [VERSION]      the host's version of Python (default: 3.12)
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# Only what training imports. her's other dependencies would not fit in 64 MiB beside the tree.
packages=(gymnasium-robotics mpi4py mujoco pillow platformdirs psutil pydantic rich safetensors tensorboard
  threadpoolctl tomli-w)
options=(--quiet --only-binary :all: --python-version "${1:-3.12}")
for glibc in 2_28 2_27 2_17 2_5; do options+=(--platform "manylinux_${glibc}_x86_64"); done
python=${PYTHON:-python3}
"$python" -m pip install "${options[@]}" --no-compile --no-warn-conflicts --target "$folder" "${packages[@]}"
# `pip install --target` would drop MPICH's libraries.
"$python" -m pip download "${options[@]}" --dest "$folder" mpich
"$python" -m zipfile --extract "$folder"/mpich-*.whl "$folder"

(
  cd "$folder"
  mv mpich-*.data/data mpich
  chmod +x mpich/bin/*
  rm -rf numpy* # the host's own fits its torch
  rm -rf gymnasium_robotics/envs/assets/{adroit_hand,kitchen_franka} grpc* mpich-* mpich/{include,share}
  rm -rf tensorboard/webfiles.zip tensorboard_data_server*
)
tar -C "$folder" -cf - . | xz -3 >offline.tar.xz.part
mv offline.tar.xz.part offline.tar.xz
echo "Wrote offline.tar.xz, $(du -m offline.tar.xz | cut -f1) MiB. Copy this folder without .venv, and run launch/gpu-check.sh there." >&2
