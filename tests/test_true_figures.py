"""An evaluation reports only what it tested: a varied value has an effect, and the task is the one of training."""

import dataclasses
import json
import re
import shutil

import pytest
from helpers import TESTS, run, train

import her
from her.cli import main

REACH = """model = "arm.xml"
effector = "tip"
goal = [[0.18, -0.06, 0.05], [0.26, 0.06, 0.1]]
tolerance = 0.001
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reach")
    shutil.copy(TESTS / "fixtures/arm.xml", folder)
    (folder / "reach.toml").write_text(REACH)
    settings = {"steps": 40, "eval_episodes": 1, "probe": False, "max_episode_steps": 10}
    return train(str(folder / "reach.toml"), folder / "run", **settings)


@pytest.fixture
def task_file(trained):
    file = trained.out.parent / "reach.toml"
    yield file
    file.write_text(REACH)


@pytest.mark.parametrize("word", ["noise=0,0.01", "horizon=20,30", "width=100", "delay=0", "delay=0,2,2"])
def test_a_value_that_changes_nothing_is_refused(word, trained, capsys):
    assert main(["eval", str(trained.out), "--episodes=3", "--vary", word]) == 2
    out, err = capsys.readouterr()
    name, *_, last = re.split("[=,]", word)
    assert out == ""
    assert f"--vary {name}={last} changes nothing" in err


def test_the_mass_of_a_massless_body_is_refused(trained, tmp_path, capsys):
    arm = (TESTS / "fixtures/arm.xml").read_text()
    tip = re.search(r'<site name="tip"[^>]*>', arm)[0]
    (tmp_path / "arm.xml").write_text(arm.replace(tip, f'<body name="frame">{tip}</body>'))
    (tmp_path / "reach.toml").write_text(f"{REACH}horizon = 10\n")
    options = ["--env", str(tmp_path / "reach.toml"), "--episodes=2", "--vary", "mass=0.5,2"]
    assert main(["eval", str(trained.out), *options]) == 2
    assert "mass=2 changes nothing" in capsys.readouterr().err


def test_the_tasks_own_value_may_stand_beside_others(trained, capsys):
    varied = ["--vary", "delay=0,2", "--vary", "tolerance=0.25"]
    assert main(["eval", str(trained.out), "--episodes=3", "--json", *varied]) == 0
    assert [row["success_rate"] for row in json.loads(capsys.readouterr().out)["vary"]] == [0, 0, 1]


def test_every_rank_refuses(point_run):
    job = run("eval", point_run.out, "--episodes=1", "--vary", "noise=0", ranks=2, status=2)
    assert job.stderr.count("changes nothing") == 1


@pytest.mark.parametrize(("word", "meant"), [("fricton", "friction"), ("tolerence", "tolerance")])
def test_a_misspelt_key_gets_the_nearest(word, meant, trained, capsys):
    assert main(["eval", str(trained.out), "--vary", f"{word}=1"]) == 2
    assert capsys.readouterr().err.count(f"Did you mean {meant}?") == 1


@pytest.mark.parametrize(("word", "meant"), [("dealy", "delay"), ("treshold", "threshold")])
def test_a_misspelt_argument_gets_the_nearest(word, meant, point_run, capsys):
    assert main(["eval", str(point_run.out), "--vary", f"{word}=1"]) == 2
    assert f"Did you mean {meant}?" in capsys.readouterr().err


def test_a_run_is_evaluated_on_its_own_copy_of_an_edited_task_file(trained, task_file):
    before = her.evaluate(trained, episodes=2)
    task_file.write_text(REACH.replace("0.001", "0.25"))
    assert her.evaluate(trained, episodes=2) == before
    assert (before["success_rate"], her.evaluate(trained, str(task_file), episodes=2)["success_rate"]) == (0, 1)


def test_a_copied_policy_refuses_an_edited_task_file(trained, task_file, tmp_path, capsys):
    copy = shutil.copy(trained.out / "policy.safetensors", tmp_path)
    task_file.write_text(f"# A comment changes nothing.\n{REACH}")
    assert her.evaluate(copy, episodes=1, env_kwargs={"tolerance": 0.25})["success_rate"] == 1
    assert capsys.readouterr().err == ""
    task_file.write_text(REACH.replace("0.001", "0.25"))
    with pytest.raises(her.InputError, match="has changed since this policy was trained"):
        her.evaluate(copy, episodes=1)
    assert her.evaluate(copy, str(task_file), episodes=1)["success_rate"] == 1


def test_a_copied_policy_without_a_checksum_says_so(trained, capsys):
    origin = {key: value for key, value in trained.policy.origin.items() if key != "task_checksum"}
    her.evaluate(dataclasses.replace(trained.policy, origin=origin), episodes=1)
    assert "too old to tell" in capsys.readouterr().err
