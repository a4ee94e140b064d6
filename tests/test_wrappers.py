"""Wrappers are saved with a run, and a wrapped robot keeps its recipe."""

import shutil

import gymnasium as gym
import pytest
import wrappers
from helpers import LEARNS, flags, train

import her
from her.cli import main
from her.formats.config_file import read_config


@pytest.fixture(scope="module")
def reversed_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("wrapped") / "run"
    named = ["--wrapper", "wrappers:Reversed", "--wrapper", "wrappers:Logged"]
    assert main(["train", "--out", str(out), *flags(LEARNS, env="toys:Point-v0"), *named]) == 0
    return out


@pytest.mark.learns
def test_evaluation_uses_the_wrappers_of_the_run(reversed_run):
    assert read_config(reversed_run / "config.toml")["wrapper"] == ["wrappers:Reversed", "wrappers:Logged"]
    assert her.evaluate(reversed_run / "checkpoint", episodes=30)["success_rate"] >= 0.9
    assert her.evaluate(reversed_run, episodes=30, wrapper=[])["success_rate"] <= 0.1


@pytest.mark.learns
def test_render_and_record_use_them_too(reversed_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert main(["render", str(reversed_run), "--out", str(tmp_path / "a.gif")]) == 0
    assert main(["record", str(reversed_run), "--dataset", "wrapped-v0", "--episodes", "3"]) == 0
    assert capsys.readouterr().err.count("3 episodes, 3 successful") == 2


@pytest.mark.learns
def test_a_policy_file_alone_imports_no_wrapper(reversed_run, tmp_path):
    file = shutil.copy(reversed_run / "policy.safetensors", tmp_path)
    with pytest.raises(her.InputError, match="--wrapper wrappers:Reversed --wrapper wrappers:Logged"):
        her.evaluate(file, "toys:Point-v0")
    assert her.evaluate(file, "toys:Point-v0", episodes=30, wrapper=wrappers.Reversed)["success_rate"] >= 0.9


def test_a_function_from_python_serves_and_a_resume_takes_it_again(tmp_path):
    train("toys:Point-v0", tmp_path, steps=96, wrapper=lambda env: wrappers.Logged(env))
    resumed = her.train(her.Config(resume=tmp_path, steps=192, wrapper=lambda env: wrappers.Logged(env)))
    assert [row["info/effort"] for row in resumed.metrics] == [2, 2]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrappers", "must be module:Name"),
        ("wrappers:Loged", r"Did you mean Logged\?"),
        ("wrappers:NeedsArgument", r"NeedsArgument must take \(env\).*strength"),
        ("wrappers:forgets_to_return", "returned NoneType"),
    ],
)
def test_a_wrong_wrapper_is_refused_by_name(name, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        train("toys:Point-v0", tmp_path, wrapper=name)


@pytest.mark.parametrize(
    ("env", "wrapper", "mirror"),
    [
        ("gymnasium_robotics:FetchPush-v4", [], True),
        (lambda: gym.Wrapper(her.make_env("FetchPush-v4")), [], True),
        ("FetchPush-v4", ["wrappers:Logged"], True),
        ("FetchPush-v4", ["wrappers:Swapped"], False),
    ],
)
def test_a_wrapped_robot_keeps_the_aids_that_still_hold(env, wrapper, mirror, tmp_path, capsys):
    train(env, tmp_path, {"hidden_size": 16, "updates_per_cycle": 1, "eval_episodes": 1}, steps=200, wrapper=wrapper)
    settings = read_config(tmp_path / "config.toml")
    assert (settings["eval_every"], settings["effector"], settings["mirror"]) == (5000, [0, 1, 2], mirror)
    assert ("mirror is off" in capsys.readouterr().err) != mirror


@pytest.mark.learns
def test_repeated_actions_train(tmp_path, capsys):
    assert train("toys:Point-v0", tmp_path, LEARNS, wrapper=wrappers.Repeated, steps=3000).success_rate >= 0.9
    assert "repeats actions" in capsys.readouterr().err
