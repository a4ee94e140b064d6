"""Resuming in one process. test_faults.py kills real jobs."""

import errno
import json
import os
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import LEARNS, TESTS, assert_same_run, saved_state, train, train_until

import her
from her.tracking.metrics_reader import read_metrics


def resume(folder, **settings):
    return her.train(her.Config(resume=folder, **settings))


@pytest.mark.parametrize(
    ("env", "cycle", "settings"),
    [
        ("toys:Point-v0", 480, {"replay_size": 200}),  # the ring wraps
        ("toys:Collides-v0", 192, {}),
        ("toys:GlobalRandom-v0", 192, {}),
        ("FetchPush-v4", 800, {}),
        ("HandManipulateBlockRotateZ-v1", 100, {"episodes_per_cycle": 1}),
        ("HandManipulateEggRotate-v1", 100, {"episodes_per_cycle": 1, "simulator": "stock"}),
    ],
)
def test_an_extended_run_equals_an_uninterrupted_one(env, cycle, settings, tmp_path):
    settings |= {"eval_every": cycle, "eval_episodes": 1}
    train(env, tmp_path / "whole", steps=2 * cycle, **settings)
    first = train(env, tmp_path / "halves", steps=cycle, **settings)
    second = resume(first.out, steps=2 * cycle)
    assert_same_run(tmp_path / "whole", tmp_path / "halves")
    assert second.metrics[1]["seconds"] > second.metrics[0]["seconds"] == first.metrics[0]["seconds"]


@pytest.mark.parametrize("name", ["read-out", "nested-actor", "pixels"])
def test_a_stored_run_of_format_2_acts_the_same_and_resumes(name, tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/runs-v2" / name, tmp_path / "run")
    expected, settings = json.loads((folder / "expected.json").read_text()), her.Config(config=folder / "config.toml")
    action = her.load_policy(folder).act(her.make_env(settings.env).reset(seed=0)[0])
    assert action.tolist() == pytest.approx(expected["action"], abs=1e-5)
    assert resume(folder, steps=settings.steps + 60).metrics[-1]["updates"] > expected["updates"]


def test_a_factory_run_with_early_endings_resumes_exactly(tmp_path):
    def make():
        return gym.make("toys:EndsEarly-v0")

    train(make, tmp_path / "whole", steps=900)
    train_until(480, make, tmp_path / "halves", steps=900)
    with pytest.raises(her.InputError, match="your_factory"):
        resume(tmp_path / "halves", steps=900)
    resume(tmp_path / "halves", env=make, steps=900)
    assert_same_run(tmp_path / "whole", tmp_path / "halves", metrics=False)
    assert her.evaluate(tmp_path / "whole", make, episodes=2)["episodes"] == 2


def test_another_seed_gives_other_weights(point_run, tmp_path):
    train("toys:Point-v0", tmp_path, steps=960, seed=1)
    assert (saved_state(tmp_path)["weights"] != saved_state(point_run.out)["weights"]).any()


def test_a_finished_run_is_left_as_it_is(point_run, tmp_path, capsys):
    folder = shutil.copytree(point_run.out, tmp_path / "run")
    assert resume(folder).metrics == point_run.metrics
    assert "has finished" in capsys.readouterr().err
    assert_same_run(folder, point_run.out)


@pytest.mark.parametrize("change", [{"steps": 480}, {"eval_episodes": 50}, {"stop_at_success": 0.0}])
def test_a_finished_run_never_gets_a_budget_or_an_evaluation_that_it_did_not_have(change, point_run, tmp_path):
    folder = shutil.copytree(point_run.out, tmp_path / "run")
    with pytest.raises(her.InputError, match=r"nothing is left to train.*--steps above 960"):
        resume(folder, **change)
    assert (folder / "config.toml").read_text() == (point_run.out / "config.toml").read_text()
    resume(folder, label="renamed")
    assert her.Config(config=folder / "config.toml").label == "renamed"


@pytest.mark.learns
def test_stop_at_success_needs_two_evaluations_in_a_row(tmp_path):
    run = train("toys:Point-v0", tmp_path, LEARNS, steps=50_000, eval_every=480, stop_at_success=0.9)
    good = [row["success_rate"] >= 0.9 for row in run.metrics]
    assert run.steps < 50_000
    assert [index for index in range(1, len(good)) if good[index - 1] and good[index]] == [len(good) - 1]
    assert resume(tmp_path).steps == run.steps
    assert resume(tmp_path, steps=run.steps + 1).steps == run.steps + 12


def test_a_resume_refuses_what_would_spoil_the_run(point_run, tmp_path):
    folder = shutil.copytree(point_run.out, tmp_path / "run")
    with pytest.raises(her.InputError, match="hidden_size = 32, and a resume cannot make it 64"):
        resume(folder, hidden_size=64)
    with pytest.raises(her.InputError, match="no run to resume"):
        resume(tmp_path / "nowhere")
    chunk = next(folder.glob("checkpoint/replay-*"))
    os.truncate(chunk, chunk.stat().st_size // 2)
    with pytest.raises(her.InputError, match=f"{chunk.name} is truncated"):
        resume(folder, steps=2000)
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("hidden_size = 32", "hidden_size = 8"))
    with pytest.raises(her.InputError, match="hidden_size = 32"):
        resume(folder)


def test_a_run_whose_checkpoint_was_removed_keeps_its_results(point_run, tmp_path):
    folder = shutil.copytree(point_run.out, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint"))
    with pytest.raises(her.InputError, match=r"no checkpoint folder.*--config"):
        resume(folder)
    assert read_metrics(folder) == point_run.metrics


def test_a_disk_that_fills_at_any_write_leaves_a_run_that_resumes_exactly(tmp_path, monkeypatch):
    settings = {"steps": 144, "eval_every": 48, "checkpoint_every": 96, "eval_episodes": 1, "updates_per_cycle": 2}
    settings["probe"] = False  # no checkpoint falls among its cycles
    calls, budget = [], [float("inf")]

    def counted(real):
        def call(*arguments):
            calls.append(real)
            if len(calls) > budget[0]:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        return call

    # Every write ends in one of these two, so this visits every state that a kill could leave as well.
    monkeypatch.setattr(Path, "replace", counted(Path.replace))
    monkeypatch.setattr(Path, "rename", counted(Path.rename))
    whole = train("toys:Point-v0", tmp_path / "whole", **settings)
    writes = len(calls)
    assert writes > 20
    for allowed in range(1, writes):
        calls.clear()
        budget[0], folder = allowed, tmp_path / str(allowed)
        with pytest.raises(her.HerError, match=r"No space left on device.*--resume"):
            train("toys:Point-v0", folder, **settings)
        budget[0] = float("inf")
        resume(folder)
        assert_same_run(whole.out, folder)
        assert [row["steps"] for row in read_metrics(folder)] == [48, 96, 144]
