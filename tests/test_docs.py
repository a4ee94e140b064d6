"""The docs' examples run, and their lists are whole."""

import json
import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT
from scipy.stats import binom

import her
from her.cli import COMMANDS, main
from her.policies.loading import shipped_success
from her.run.config import every_setting
from her.settings.run import CHANGEABLE

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text())


def test_the_own_task_page_works_as_written(tmp_path, monkeypatch, capsys):
    task, script = blocks("guides/own-task.md", "python")
    assert task == (DOCS / "examples/puck.py").read_text()
    (tmp_path / "puck.py").write_text(task)
    monkeypatch.chdir(tmp_path)
    for line in blocks("guides/own-task.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    exec(script, {})
    out, err = capsys.readouterr()
    assert float(re.search(r"success rate (\S+)", out)[1]) >= 0.9
    assert float(out.splitlines()[-1]) >= 0.9
    assert "row by row" not in err


def test_the_interface_page_lists_the_surface_and_its_example_works(monkeypatch, capsys):
    page = (DOCS / "reference/interface.md").read_text()
    assert set(re.findall(r"\| `her\.(\w+)", page)) == set(her.__all__)
    assert set(re.findall(r"\bher (\w+)", blocks("reference/interface.md", "")[0])) == set(COMMANDS)
    monkeypatch.chdir(ROOT)
    exec(blocks("reference/interface.md", "python")[0], {})
    assert capsys.readouterr().out == "1.0\n"


def test_the_generated_tables_are_fresh_and_every_algorithm_has_its_settings():
    generate = runpy.run_path(str(DOCS / "generate.py"))
    texts = {page: page.read_text() for page in generate["pages"]()}
    assert [name for name, text in texts.items() if generate["generated"](text) != text] == [], "run docs/generate.py"
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", "".join(texts.values()))) >= every_setting().keys()


@pytest.mark.slow
def test_the_page_from_an_idea_to_a_table_works_as_written(tmp_path, monkeypatch):
    for name in ("puck.py", "correlated_noise.py"):
        shutil.copy(DOCS / "examples" / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    for line in blocks("guides/paper.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert re.findall(r"& (\w+) & 2 &", (tmp_path / "table.tex").read_text()) == ["correlated", "white"]
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_the_docs_say_what_a_resume_may_change():
    resume = (DOCS / "guides/training.md").read_text().partition("A resume may change")[2].partition(".")[0]
    assert set(re.findall(r"`(\w+)`", resume)) == CHANGEABLE


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text())]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []


@pytest.mark.parametrize(
    "task",
    [
        pytest.param(file.stem, marks=[] if file.stem in ("FetchPush-v4", "HandReach-v3") else pytest.mark.slow)
        for file in sorted(ROOT.glob("her/policies/shipped/*.safetensors"))
    ],
)
def test_a_shipped_policy_still_scores_as_published(task, tmp_path):
    # A dependency that changes the physics shows here.
    policy = shutil.copy(ROOT / f"her/policies/shipped/{task}.safetensors", tmp_path)
    published = json.loads(min(ROOT.glob(f"results/{task}/default-seed*/final.json")).read_text())["final"]
    assert shipped_success()[task] == published["success_rate"]
    episodes = 40  # enough that even the weakest policy must succeed
    fewest = binom.ppf(0.01, episodes, published["interval"][0])
    assert round(her.evaluate(policy, episodes=episodes, seed=1)["success_rate"] * episodes) >= fewest > 0
