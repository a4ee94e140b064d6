"""Shifts the seed of every run and evaluation by HER_AUDIT_SEED.

Python imports this file at start-up if its folder is on PYTHONPATH, so subprocesses and MPI ranks shift too.
"""

import os

from her.engine import seeding

_SHIFT = 1000 * int(os.environ["HER_AUDIT_SEED"])  # far enough that tests with several seeds repeat none
_stream = seeding.stream
seeding.stream = lambda seed, *key: _stream(seed + _SHIFT, *key)
