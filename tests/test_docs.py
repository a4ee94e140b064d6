"""The docs' examples run, and their lists are whole."""

import json
import re
import runpy
import shlex
import shutil
import statistics

import pytest
from helpers import ROOT
from scipy.stats import binom

import her
from her.cli import COMMANDS, main
from her.evaluation.success import wilson_interval
from her.policies.loading import shipped_success
from her.reports.runs import find_runs
from her.reports.tables import first_reaching
from her.run.config import every_setting, measured_settings
from her.settings.run import CHANGEABLE

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.rglob("*.md")]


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
    assert set(re.findall(r"(?:\| |`, )`her\.(\w+)", page)) == set(her.__all__)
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


def links(page):
    """Each link into the repository, as a path and an anchor."""
    found = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_so_do_their_anchors():
    every = [(page.name, *link) for page in PAGES for link in links(page)]
    assert sum(bool(anchor) for *_, anchor in every) > 10
    assert [link for link in every if not link[1].exists()] == []
    assert [(name, file.name, anchor) for name, file, anchor in every if anchor and anchor not in anchors(file)] == []


def test_every_page_is_listed_on_a_first_page():
    listed = {file for index in DOCS.rglob("README.md") for file, _ in links(index)}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "README.md"}


def test_results_and_commits_stand_only_under_results():
    others = [page for page in DOCS.rglob("*.md") if page.parent.name != "results"]
    table = r"<!-- (table|references|suite|wirings) |\|.*\b(Seeds|Steps to|Success rate|Steps a second)\b.*\|\n\| ?-"
    commit = r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}\b"
    assert [page.name for page in others if re.search(f"{table}|{commit}", prose(page))] == []
    assert all(re.search(pattern, prose(DOCS / "results/other-tasks.md")) for pattern in (table, commit))


def section(page, heading):
    return (ROOT / page).read_text().split(f"## {heading}\n")[1].partition("\n## ")[0]


def steps_to(threshold, pattern):
    rows = [first_reaching(run, "success_rate", threshold) for run in find_runs(ROOT.glob(f"results/{pattern}"))]
    return statistics.median(row["steps"] for row in rows)


def test_the_readme_claims_only_what_the_results_show():
    claimed = re.findall(r"\*\*([\d,]+)", (ROOT / "README.md").read_text())
    measured = [steps_to(0.9, f"FetchPush-v4/{recipe}-seed*") for recipe in ("default", "paper")]
    assert claimed == [f"{round(steps, -3):,.0f}" for steps in measured]
    # The stack reaches the planner's threshold of 0.7 without it too.
    (alone,) = find_runs(ROOT.glob("results/arm-panda-stack/without-planner-*"))
    assert alone.rows[-1]["success_rate"] > 0.7
    assert "stack" not in section("README.md", "Far goals and several objects")


def test_the_suites_headline_is_the_mean_of_its_runs():
    seen, unseen = (
        [run.final["final"]["success_rate"] for run in find_runs(ROOT.glob(f"results/{folder}/*"))]
        for folder in ("metaworld", "metaworld-unseen")
    )
    assert (len(seen), len(unseen)) == (35, 15)
    means = [f"{statistics.mean(rates):.2f}" for rates in (seen + unseen, unseen)]
    assert re.findall(r"0\.\d\d", section("README.md", "Your own task"))[:2] == means
    solved = sum(rate >= 0.9 for rate in seen + unseen)
    assert f"is {means[0]}, and {solved} tasks" in (DOCS / "results/meta-world.md").read_text()


def test_the_results_say_which_version_ran_and_which_budget_grew():
    assert re.search(r"commit [0-9a-f]{7}", (DOCS / "results/other-tasks.md").read_text().split("\n## ")[0])
    hand = section("docs/results/fetch-and-hand.md", "An object in the hand")
    assert ("extended" in hand, "fixed" in hand) == (True, False)


def test_no_aid_that_the_probe_turns_on_is_said_to_need_a_preset():
    table = (DOCS / "reference/ddpg-her.md").read_text().split("only the presets")[1].split("\n\n")[1]
    named = set(re.findall(r"(?m)^\| `(\w+)` \|", table))
    assert "mirror" in named
    assert named & measured_settings() == set()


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
    first_seed = json.loads(min(ROOT.glob(f"results/{task}/default-seed*/final.json")).read_text())["final"]
    published = shipped_success()[task]
    assert published >= first_seed["success_rate"]  # or that run's policy should be shipped
    episodes = 40  # enough that even the weakest policy must succeed
    fewest = binom.ppf(0.01, episodes, wilson_interval(round(200 * published), 200)[0])
    assert round(her.evaluate(policy, episodes=episodes, seed=1)["success_rate"] * episodes) >= fewest > 0
