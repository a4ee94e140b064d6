"""launch/audit.sh, which repeats the tests that learn."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

SAMPLE = """
import os, subprocess, sys
import pytest

DRAW = "from her.engine.seeding import stream; print(stream(7, 0).random())"

@pytest.mark.learns
def test_shifted(capsys):
    import numpy as np
    seed = 7 + 1000 * int(os.environ["HER_AUDIT_SEED"])
    expected = f"{np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,))).random()}\\n"
    exec(DRAW)
    assert capsys.readouterr().out == subprocess.check_output([sys.executable, "-c", DRAW], text=True) == expected

@pytest.mark.learns
def test_lucky():
    score = int(os.environ["HER_AUDIT_SEED"]) / 4
    assert score >= 0.4

def test_unmarked():
    assert False
"""


@pytest.mark.slow
def test_it_shifts_the_seeds_of_subprocesses_too_and_tabulates_scores_and_failures(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = learns")
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    environ = os.environ | {"SEEDS": "1 2", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    job = subprocess.run([ROOT / "launch/audit.sh", tmp_path], env=environ, capture_output=True, text=True)
    assert job.returncode == 1
    assert re.search(r"test_lucky, line \d+ \| - \| 0.5 >= 0.4 \|", job.stdout)
    assert "test_lucky | FAILED | passed |" in job.stdout
    assert job.stdout.endswith("1 of 2 tests passed on every seed.\n")
