#!/usr/bin/env bash
# Makes .venv and installs her in it, with mpirun. Safe to run again.
#   launch/setup.sh [EXTRA...]      extras: test, lint, bench, minari, atari, mpe2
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
echo "Installing her into .venv" >&2
# shellcheck disable=SC2086  # HER_TORCH may hold several words
.venv/bin/pip install --quiet --no-compile ${HER_TORCH:-torch==2.13.0} --editable ".${list:+[$list]}"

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
