#!/usr/bin/env bash
# Installs her with its test tools and runs the tests. Arguments go to pytest: -m slow runs the long ones.
set -euo pipefail
cd "$(dirname "$0")/.."
launch/setup.sh test
PATH="$PWD/.venv/bin:$PATH" exec pytest -n 2 "$@"
