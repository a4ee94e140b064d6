#!/usr/bin/env bash
# Trains on several ranks of this machine, without activating .venv.
#   launch/mpirun.sh RANKS --env FetchPush-v4 [options of her train]
set -euo pipefail
if [[ ! ${1:-} =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 RANKS --env ID [options of her train]" >&2
  exit 2
fi
ranks=$1
shift
PATH="$(cd "$(dirname "$0")/.." && pwd)/.venv/bin:$PATH"

# The ranks see a pipe, never the terminal. A later --progress overrides this one.
progress=plain
[ -t 2 ] && progress=bar
exec mpirun -n "$ranks" her train --progress "$progress" "$@"
