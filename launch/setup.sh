#!/usr/bin/env bash
# Makes .venv and installs her in it, with mpirun. Safe to run again.
#   launch/setup.sh [EXTRA...]      extras: test, lint, bench, minari, atari, mpe2, view, wandb, mlflow
#   PYTHON=python3.12               the interpreter to use
#   HER_SYSTEM_MPI=1                use the MPI on this machine instead of the MPICH wheel
#   HER_TORCH='torch==2.13.0'       what to give pip for torch, such as a local wheel
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "her needs Python 3.11 or later. Install one and name it: PYTHON=python3.11 $0" >&2
  exit 2
fi
if [ ! -x .venv/bin/pip ] && ! "$python" -m venv .venv; then
  echo "Python's venv module is missing. On Debian and Ubuntu: apt install python3-venv" >&2
  exit 2
fi

extras=("$@")
[ -n "${HER_SYSTEM_MPI:-}" ] || extras+=(mpich)
list=$(IFS=,; echo "${extras[*]:-}")
pip=(.venv/bin/pip install --no-compile --disable-pip-version-check)
[ -t 2 ] || pip+=(--quiet) # progress bars are for a terminal

# Prints the index whose torch runs on this driver and on every GPU, or nothing if the usual torch does.
# From the CUDA support matrix in PyTorch's RELEASE.md:
#   build   driver    compute capability
#   usual   CUDA 13   7.5 to 12.0
#   cu128   CUDA 12   7.5 to 12.0, up to torch 2.11
#   cu126   CUDA 12   5.0 to 9.0
cuda_index() {
  local cuda capabilities oldest newest
  cuda=$(nvidia-smi | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
  if [ "${cuda:=13}" -lt 12 ]; then
    echo "This GPU's driver has CUDA $cuda, and torch needs 12 or later. Update the driver, or set HER_TORCH to a CPU build." >&2
    exit 2
  fi
  # 7.5 becomes 75. If no GPU gives its capability, the driver alone decides.
  capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d '. ' | grep -x '[0-9]\+' | sort -n) ||
    capabilities=80
  oldest=$(head -n 1 <<<"$capabilities")
  newest=$(tail -n 1 <<<"$capabilities")
  if ((oldest >= 75 && cuda >= 13)); then
    return
  elif ((oldest >= 50 && newest < 100)); then
    echo cu126
  elif ((oldest >= 75)); then
    echo cu128
  else
    echo "No build of torch 2.11 or later runs on every GPU here. Set HER_TORCH to a CPU build, or to one for the GPU that you will use." >&2
    exit 2
  fi
}

install_torch() {
  if [ -n "${HER_TORCH:-}" ]; then
    # shellcheck disable=SC2086  # it may hold several words
    "${pip[@]}" $HER_TORCH
    return
  fi
  # On Linux, the usual torch brings gigabytes of CUDA libraries.
  local builds=("torch==$TESTED_TORCH" "torch>=2.11") size="about 200 MB"
  if [ "$(uname)" = Linux ] && nvidia-smi -L >/dev/null 2>&1; then
    size="about 3 GB, with CUDA for this machine's GPU"
    local index
    index=$(cuda_index)
    if [ -n "$index" ]; then
      echo "Fetching torch's $index build, $size" >&2
      "${pip[@]}" --index-url "https://download.pytorch.org/whl/$index" "torch>=2.11" && return
      echo "That build cannot be had. To name another, set HER_TORCH." >&2
      exit 2
    fi
  elif [ "$(uname)" = Linux ]; then
    echo "There is no NVIDIA GPU here. Fetching torch's CPU build, $size" >&2
    "${pip[@]}" "torch==$TESTED_TORCH+cpu" 2>/dev/null && return # a mirror may have it
    "${pip[@]}" --retries 0 --timeout 10 --index-url https://download.pytorch.org/whl/cpu "torch>=2.11" && return
    echo "That build cannot be had. To name another, set HER_TORCH." >&2
    size="about 3 GB, with CUDA libraries"
  fi
  # The tested version has no build for some Pythons and systems.
  for build in "${builds[@]}"; do
    echo "Fetching $build, $size" >&2
    "${pip[@]}" "$build" && return
  done
  echo "No torch 2.11 or later has a build for this Python and system. Try another: PYTHON=python3.12 $0" >&2
  exit 2
}
TESTED_TORCH=2.13.0
if [ -n "${HER_TORCH:-}" ] || ! .venv/bin/pip show --quiet torch 2>/dev/null; then
  install_torch
fi
echo "Installing her and its other dependencies into .venv" >&2
"${pip[@]}" --editable ".${list:+[$list]}"

# Videos need an OpenGL library, which pip cannot bring.
if ! .venv/bin/python -c 'from her.envs.rendering import find_backend; find_backend()' 2>/dev/null; then
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    echo "Installing libosmesa6, to draw without a display" >&2
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq libosmesa6; } >/dev/null ||
      echo "That failed. Training works without it; videos do not." >&2
  else
    echo "Videos need OSMesa or EGL. On Debian and Ubuntu: sudo apt install libosmesa6" >&2
  fi
fi

# Where PYTHONDONTWRITEBYTECODE is set, as in many containers, every launch would compile these modules again.
PYTHONDONTWRITEBYTECODE='' .venv/bin/python -c '
import her, her.cli.train, torch.utils.tensorboard
her.make_env("FetchReach-v4")' || echo "her does not start yet. Run .venv/bin/her doctor to see why." >&2
