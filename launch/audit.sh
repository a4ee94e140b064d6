#!/usr/bin/env bash
# Repeats the tests that learn on five other seeds, each with its own rounding, and prints their scores and failures.
# Run launch/test.sh first, which installs the test tools. Arguments go to pytest.
#   launch/audit.sh -m 'learns and slow'      the long tests
#   SEEDS='2 4' launch/audit.sh -k student    some passes of some tests
set -euo pipefail
cd "$(dirname "$0")/.."

# On x86, these choose the kernels of torch's functions (ATEN), of its products (MKL), and of NumPy's (OPENBLAS, NPY).
# Unless ATEN's is avx2, the hindsight learners multiply with NumPy.
roundings=(
  ""
  "ATEN_CPU_CAPABILITY=default OPENBLAS_CORETYPE=Haswell"
  "ATEN_CPU_CAPABILITY=avx2 MKL_CBWR=COMPATIBLE"
  "ATEN_CPU_CAPABILITY=default OPENBLAS_CORETYPE=Nehalem MKL_CBWR=COMPATIBLE"
  "ATEN_CPU_CAPABILITY=avx2 OPENBLAS_CORETYPE=Sandybridge NPY_DISABLE_CPU_FEATURES=X86_V3"
)

out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
export PATH="$PWD/.venv/bin:$PATH"
# The seed's shift imports NumPy before her can limit its threads.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Bytecode that pytest cached earlier would not report the assertions that pass.
export PYTHONPYCACHEPREFIX="$out/bytecode" PYTHONDONTWRITEBYTECODE=

status=0
for seed in ${SEEDS:-1 2 3 4 5}; do
  rounding=${roundings[(seed - 1) % ${#roundings[@]}]}
  echo "Seed $seed, with ${rounding:-the usual rounding}"
  # shellcheck disable=SC2086  # it holds several words
  env $rounding HER_AUDIT_SEED="$seed" HER_AUDIT_CARD="$out/$seed.json" \
    PYTHONPATH="$PWD/tests/audit${PYTHONPATH:+:$PYTHONPATH}" \
    python -m pytest -q --tb=short -p scorecard -o enable_assertion_pass_hook=true -m 'learns and not slow' "$@" ||
    status=1
done
python tests/audit/scorecard.py "$out"/*.json
exit $status
