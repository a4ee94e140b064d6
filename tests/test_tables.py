"""Tables and plots of runs."""

import csv
import json
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
import tomli_w
from helpers import TESTS, train

import her
from her.cli import main
from her.reports.runs import find_runs, group_seeds
from her.reports.tables import cells, interquartile_mean

HEADER = "steps,updates,seconds,success_rate,mean_return,episodes,ranks,format_version\n"
# Each seed's evaluations, 1k steps apart. One evaluation at the threshold does not count.
SEEDS = {1: [0.9, 0.9, 0.9, 0.9], 2: [0.95, 0.5, 0.9, 1.0], 3: [0.1, 0.1, 0.1, 0.95]}


def fake_run(folder, rates=(0.5,), about=None, **settings):
    folder.mkdir(parents=True)
    rows = [f"{1000 * count},1,{10 * count},{rate},-1.5,100,2,1\n" for count, rate in enumerate(rates, 1)]
    (folder / "metrics.csv").write_text(HEADER + "".join(rows))
    (folder / "config.toml").write_text(tomli_w.dumps({"env": "Task", "steps": 1000 * len(rates)} | settings))
    (folder / "about.json").write_text(json.dumps(about or {}))


def test_a_row_by_hand(tmp_path):
    for seed, rates in SEEDS.items():
        fake_run(tmp_path / f"a{seed}", rates, seed=seed, gamma=0.9)
    fake_run(tmp_path / "b", [0.1, 0.2], gamma=0.5, steps=4000)
    # The mean is 0.95 and the deviation 0.05, and Student's t for three is 4.303.
    assert cells(find_runs([tmp_path]))[1:] == [
        [
            "Task",
            "ddpg-her default gamma=0.9",
            "3",
            "3,000 (2 of 3 reached it)",
            "30 s (2 of 3 reached it)",
            "0.950 (0.826 to 1.000)",
        ],
        ["Task", "ddpg-her default gamma=0.5", "1 (1 unfinished)", "not reached", "not reached", "0.200"],
    ]


def test_the_interquartile_mean_drops_the_outer_quarters_and_resamples_within_tasks(tmp_path):
    value, low, high = interquartile_mean([[0.0, 0.2, 0.4, 0.6], [0.6, 0.8, 1.0, 1.0]])
    assert value == pytest.approx(0.6)
    assert 0.3 < low < value < high < 0.8
    assert interquartile_mean([[0.2, 0.2], [0.8, 0.8]]) == pytest.approx((0.5, 0.5, 0.5))
    for env, rate in (("A", 0.2), ("B", 0.8)):
        fake_run(tmp_path / env, [rate], env=env)
    assert cells(find_runs([tmp_path]))[-1] == [
        "Interquartile mean of 2 tasks",
        "ddpg-her default",
        "2",
        "",
        "",
        "0.500",
    ]


def test_different_experiments_never_merge_and_a_seed_counts_once(tmp_path, capsys):
    variants = [{}, {"wrapper": ["a:B"]}, {"env_kwargs": {"size": 3}}, {"label": "mine"}, {"algo": "absent:Algo"}]
    for number, settings in enumerate([*variants, {}]):
        fake_run(tmp_path / str(number), **settings)
    for seed, scale in ((1, 0.41), (2, 0.43)):
        fake_run(tmp_path / f"probed{seed}", about={"probed": ["length_scale"]}, env="B", seed=seed, length_scale=scale)
    groups = group_seeds(find_runs([tmp_path]))
    assert [len(group) for group in groups["Task"].values()] == [1] * 5
    assert [len(group) for group in groups["B"].values()] == [2]
    assert "has the same recipe and seed" in capsys.readouterr().err


def seeds_by_task(folder, files):
    for seed, (path, checksum) in enumerate(files):
        fake_run(folder / str(seed), about={"inputs": {path: checksum}}, env=path, seed=seed)
    return [(row[0], row[2]) for row in cells(find_runs([folder]), each_seed=True)[1:] if row[0].endswith(".toml")]


def test_a_task_file_is_one_task_however_its_path_was_spelt(tmp_path):
    files = [(path, "11") for path in ("/lab/reach.toml", "./reach.toml", "reach.toml", "../lab/reach.toml")]
    assert seeds_by_task(tmp_path, files) == [("reach.toml", "0, 1, 2, 3")]


def test_different_files_of_one_name_stay_apart(tmp_path):
    files = [("a/reach.toml", "11"), ("b/reach.toml", "22"), ("reach.toml", "11"), ("./reach.toml", "22")]
    assert seeds_by_task(tmp_path / "folders", files) == [("a/reach.toml", "0, 2"), ("b/reach.toml", "1, 3")]
    files = [("reach.toml", "11"), ("./reach.toml", "22")]
    assert seeds_by_task(tmp_path / "edited", files) == [("reach.toml", "0"), ("reach.toml", "1")]


def test_other_inputs_have_one_spelling_too(tmp_path):
    for seed, path in enumerate(("maze.json", "/lab/maze.json")):
        fake_run(tmp_path / str(seed), about={"inputs": {path: "11"}}, env_kwargs={"map": path}, seed=seed)
    assert [len(group) for group in group_seeds(find_runs([tmp_path]))["Task"].values()] == [2]


def test_two_functions_are_two_tasks_and_a_notebook_shows_their_runs(tmp_path):
    runs = [
        train(lambda size=size: gym.make("toys:Point-v0", size=size), tmp_path / str(size), steps=48) for size in (2, 3)
    ]
    figure = her.plot(*runs)
    assert len(figure.subfigs) == 2
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert "<video" in her.render(runs[0], episodes=1)._repr_html_()


LABEL = r"=cost_$5 | *a* & $b^2$ 100% \x"


def test_a_label_stays_text_in_every_format(tmp_path):
    fake_run(tmp_path / "run", label=LABEL)
    for name in ("t.md", "t.csv", "t.tex"):
        assert main(["table", str(tmp_path), "--out", str(tmp_path / name)]) == 0
    assert r"| =cost\_\$5 \| \*a\* \& \$b^2\$ 100% \\x |" in (tmp_path / "t.md").read_text()
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1][1] == f"'{LABEL}"
    in_latex = r"=cost\_\$5 \textbar{} {*}a{*} \& \$b\textasciicircum{}2\$ 100\% \textbackslash{}x"
    assert in_latex in (tmp_path / "t.tex").read_text()
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        her.plot(tmp_path, out=tmp_path / "p.svg")
    assert f"{LABEL} (1 seed)" in ElementTree.parse(tmp_path / "p.svg").getroot().itertext()


def test_any_column_plots_and_mixed_machines_are_told(tmp_path):
    for seed in (1, 2):
        fake_run(tmp_path / str(seed), [0.1, 0.2], {"machines": [f"machine {seed}"]}, seed=seed)
    by_steps, by_time = her.plot(tmp_path, metric="mean_return", out=tmp_path / "p.pdf").axes
    np.testing.assert_equal(by_steps.lines[0].get_xydata(), [[1000, -1.5], [2000, -1.5]])
    assert "different machines" in by_time.get_xlabel()
    assert her.plot(tmp_path / "1").axes[1].get_xlabel() == "seconds"
    with pytest.raises(her.InputError, match=r"Did you mean mean_return\?"):
        her.plot(tmp_path, metric="mean_retrun")


@pytest.mark.learns
def test_failures_are_shown_and_mapped(tmp_path, capsys):
    novice = train("toys:Point-v0", tmp_path / "run", steps=12)  # too short to learn
    assert her.render(novice.out, tmp_path / "a.gif", failures=True, episodes=2).success == [0, 0]
    assert main(["eval", str(novice.out), "--episodes", "9", "--plot", str(tmp_path / "goals.svg")]) == 0
    assert "failure (" in (tmp_path / "goals.svg").read_text()
    easy = ["--env-kwargs", "threshold=9"]
    assert main(["render", str(novice.out), "--failures", "--out", str(tmp_path / "b.gif"), *easy]) == 0
    assert "No episode failed" in capsys.readouterr().err
    assert not (tmp_path / "b.gif").exists()


def test_a_shipped_policy_opens_by_its_task_unless_a_path_has_that_name(point_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert her.evaluate("FetchReach-v4", episodes=3)["success_rate"] == 1
    started = her.train(her.Config("FetchReach-v4", "run", init_from="FetchReach-v4", steps=50, eval_episodes=3))
    assert started.success_rate == 1
    assert main(["tasks"]) == 0
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines() if "FetchReach-v4" in line] == ["1.000"]
    with pytest.raises(her.InputError, match="no policy for that task comes with her"):
        her.load_policy("FetchPushDense-v4")
    (tmp_path / "FetchReach-v4").symlink_to(point_run.out)
    assert her.load_policy("FetchReach-v4").origin["env"] == "toys:Point-v0"


def test_a_released_run_and_a_new_seed_of_its_config_are_one_recipe(tmp_path):
    released = TESTS / "fixtures/run-v1"
    new = her.train(her.Config(config=released / "config.toml", out=tmp_path, seed=77))
    ((runs,),) = (recipes.values() for recipes in group_seeds(find_runs([released, new])).values())
    assert len(runs) == 2
