"""The published tables say what the runs' files say."""

import importlib
import json

import pytest
from helpers import ROOT

HEADER = "steps,updates,seconds,success_rate,mean_return,episodes,ranks,format_version\n"
# Each seed's evaluations, 1k steps apart, and its final rate. One evaluation at the mark does not count.
SEEDS = {1: ([0.9, 0.9], 0.9), 2: ([0.95, 0.5, 0.9, 1.0], 0.95), 3: ([0.1, 0.9], 0.5)}


@pytest.fixture
def tables(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "launch")
    return importlib.import_module("tables")


@pytest.mark.parametrize(
    ("seeds", "last_line"),
    [
        ((1, 2), "| Task | default | **median** | 0.9 | 2k | 3k | 0.925 |"),
        ((1, 2, 3), "| Task | default | **median** | 0.9 | 3k | 2k | 0.900 |"),
        ((1, 4), "Not run: Task default (seed 4)."),
    ],
)
def test_a_median_needs_every_seed_and_takes_any_number(tables, tmp_path, monkeypatch, seeds, last_line):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    for seed, (rates, final) in SEEDS.items():
        folder = tmp_path / f"Task/default-seed{seed}"
        folder.mkdir(parents=True)
        rows = [f"{1000 * count},1,1.0,{rate},0.0,100,2,1\n" for count, rate in enumerate(rates, 1)]
        (folder / "metrics.csv").write_text(HEADER + "".join(rows))
        (folder / "final.json").write_text(json.dumps({"final": {"success_rate": final, "interval": [0, 1]}}))
    assert tables.table([tables.Recipe("Task", seeds=seeds)]).splitlines()[-1] == last_line
