"""The table of published arms says what their runs show."""

import runpy

from helpers import ROOT


def test_the_table_of_published_arms_is_fresh():
    table = runpy.run_path(str(ROOT / "results/scripts/arms.py"))["table"](ROOT / "results")
    assert f"<!-- arms.py table -->\n{table}<!-- end -->" in (ROOT / "docs/results/arms.md").read_text()
