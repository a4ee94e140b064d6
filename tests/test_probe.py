"""What the probe finds, and the settings that follow."""

import gymnasium as gym
import numpy as np
import pushers
import pytest
import torch
from helpers import ROOT, TESTS, TINY, assert_same_run, flags, run, train

import her
from her.algos import settings_class
from her.calibrate import scale
from her.calibrate.effector import EffectorSearch
from her.calibrate.probe import Probe
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs.source import Source
from her.envs.task import Task
from her.formats.config_file import read_config
from her.run.config import measured_settings
from her.settings.fields import as_table
from her.settings.run import RunSettings

SMALL = {"hidden_size": 64, "hidden_layers": 2, "eval_every": 10**6, "eval_episodes": 50, "device": "cpu"}


def findings(env, seed=0, **kwargs):
    return Probe(Task(Source(env, kwargs)), Context(Communicator(), 1, torch.device("cpu"), seed), 7).run({})


def stored(run):
    return read_config(run.out / "config.toml")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "kwargs", "effector"),
    [
        ("Pusher", {}, (6, 7)),
        ("Pusher", {"unit": 1e-5}, (6, 7)),
        ("Pusher", {"unit": 1000}, (6, 7)),
        ("Pusher", {"order": [7, 6, 0, 1, 2, 3, 4, 5]}, (1, 0)),
        ("Pusher", {"order": [4, 7, 2, 0, 5, 1, 6, 3]}, (6, 1)),
        ("Pusher", {"noise": 0.004}, (6, 7)),
        ("Settling", {}, (6, 7)),
        ("WithHeading", {}, (6, 7)),
        ("Arm", {}, (2, 3)),
        ("Mixed", {}, None),
        ("BlindArm", {}, None),
        ("Late", {}, (6, 7)),
        ("LateDense", {}, (6, 7)),
        ("Drawer", {}, (0, 1)),
        ("OutOfReach", {}, (6, 7)),
    ],
)
def test_the_effector_is_found_or_rightly_not(name, kwargs, effector, seed):
    found = findings(f"pushers:{name}-v0", seed, **kwargs)
    assert (found.has_object, found.effector, found.goal_columns) == (True, effector, [])
    assert found.threshold == (None if "Dense" in name else pytest.approx(0.1 * kwargs.get("unit", 1)))
    assert found.response.delay == 2 * name.startswith("Late")
    assert found.noise == pytest.approx(0.01 if name == "Late" else kwargs.get("noise", 0), rel=0.25)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "kwargs", "memory"),
    [
        ("Glider", {}, (0, 0)),
        ("Glider", {"noise": 0.005}, (0, 0)),
        ("Padded", {}, (0, 0)),
        ("Glider", {"delay": 1}, (1, 0)),
        ("Glider", {"delay": 5, "noise": 0.005}, (5, 0)),
        ("NoVelocity", {"drag": 0.2}, (0, 1)),
        ("NoVelocity", {"delay": 3}, (3, 1)),
    ],
)
def test_the_delay_and_a_missing_velocity_are_measured(name, kwargs, memory, seed):
    found = findings(f"habits:{name}-v0", seed, **kwargs)
    assert (found.response.delay, found.response.past_readings) == memory
    assert (found.has_object, found.ignored_entries, found.goal_columns) == (False, [], [])
    assert found.noise == pytest.approx(kwargs.get("noise", 0), rel=0.8)


def test_an_entry_that_the_reward_ignores_changes_no_length_and_no_action(tmp_path):
    found = findings("habits:IgnoresHeading-v0")
    assert (found.ignored_entries, found.length_scale) == ([2], 0.12)
    policy = train("habits:IgnoresHeading-v0", tmp_path, steps=300).policy
    seen = gym.make("habits:IgnoresHeading-v0").reset(seed=0)[0]
    assert (policy.act(seen) == policy.act(seen | {"desired_goal": seen["desired_goal"] + [0, 0, 90]})).all()


def test_no_entry_of_a_quaternion_is_ignored():
    task = Task("HandManipulateBlockRotateZ-v1", stock=True)
    assert scale.ignored_entries(task, task.random_episodes(1, 2)) == [0, 1, 2]


def test_work_grows_only_linearly_with_the_observations_width(monkeypatch):
    calls = []
    is_offset = EffectorSearch._is_offset
    monkeypatch.setattr(EffectorSearch, "_is_offset", lambda *given: calls.append(len(given[2])) or is_offset(*given))
    assert findings("pushers:Pusher-v0", order=[*range(8), *[4, 5] * 1000]).has_object
    assert 0 < sum(calls) <= 24**2
    assert findings("habits:Wide-v0", delay=2).response.delay == 2


@pytest.mark.learns
@pytest.mark.parametrize("given", [{}, {"effector": "learnt", "whiten": True}])
def test_a_drawer_with_constant_columns_is_opened(given, tmp_path):
    assert train("pushers:Drawer-v0", tmp_path, SMALL, steps=4000, **given).success_rate >= 0.9


def test_a_locked_joints_jitter_is_not_magnified_by_default(tmp_path):
    assert train("habits:Padded-v0", tmp_path, steps=300).policy.std[4:7] == pytest.approx([0.005] * 3)


@pytest.mark.parametrize(("env", "threshold"), [("toys:Point", 0.15), ("toys:Dense", None), ("pushers:Drifting", 0.1)])
def test_a_goal_that_never_rests_is_no_object(env, threshold):
    found = findings(f"{env}-v0")
    assert (found.has_object, found.effector, found.threshold) == (False, None, threshold)


@pytest.mark.parametrize("env", ["FetchPush-v4", "FetchPickAndPlace-v4"])
def test_fetch_is_measured_rightly(env):
    found = findings(env)
    assert (found.effector, found.threshold, found.length_scale) == ((0, 1, 2), 0.05, 0.05)
    assert (found.response.delay, found.response.past_readings, found.goal_columns) == (0, 0, [])


@pytest.mark.learns
def test_the_default_learns_to_push(tmp_path):
    assert train("pushers:Pusher-v0", tmp_path, SMALL, steps=14_000, env_kwargs={"unit": 1000}).success_rate >= 0.7


@pytest.mark.learns
@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("Mixed", 0.7), ("Arm", 0.7)])
def test_the_default_learns_to_push_with_mixed_columns_or_joint_control(name, least, tmp_path):
    assert train(f"pushers:{name}-v0", tmp_path, SMALL, steps=50_000, hidden_layers=3).success_rate >= least


@pytest.mark.learns
@pytest.mark.slow
def test_with_joint_angles_alone_the_read_out_moves_the_object_more_often(tmp_path):
    def moved_share(name, **settings):
        # One reading is noisy, and in a longer run the plain learner finds the object too.
        rows = train("pushers:BlindArm-v0", tmp_path / name, SMALL, steps=10_000, eval_every=2500, **settings).metrics
        return np.mean([row["moved_share"] for row in rows])

    default, without = moved_share("default"), moved_share("without", effector="off")
    assert default > 1.5 * without


def test_units_change_no_action(tmp_path):
    actions = []
    for unit in (1e-3, 1, 1e3):
        # Large steps would amplify rounding errors.
        settings = {"steps": 1200, "env_kwargs": {"unit": unit}, "learning_rate": 1e-4}
        policy = train("pushers:Pusher-v0", tmp_path / str(unit), **settings).policy
        actions.append(policy.act(pushers.Pusher(unit).reset(seed=1)[0]))
    np.testing.assert_allclose(actions, [actions[1]] * 3, atol=0.005)


def test_findings_are_printed_and_stored_and_their_steps_count(tmp_path, capsys):
    finished = train("pushers:Pusher-v0", tmp_path, steps=1200, eval_every=1)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Probe")]
    assert f"Probe, {finished.metrics[0]['steps']:,} steps" in line
    assert "columns 6, 7" in line
    expected = {"effector": [6, 7], "length_scale": 0.1, "reach_distance": 0.08, "min_std": 0.02, "gamma": 0.9167}
    expected |= {"near_distance": 0.1, "learning_rate": 0.002, "polyak": 0.9}
    assert expected.items() <= stored(finished).items()


@pytest.mark.parametrize(
    ("name", "given", "line"),
    [
        ("Pusher", {"effector": "off"}, "no effector"),
        ("Pusher", {"effector": [7, 6]}, "the effector in columns 7, 6"),
        ("Pusher", {"length_scale": 0.3}, "Using length scale 0.3"),
        ("Pusher", {"min_std": 0.5}, "columns 6, 7"),
        ("Late", {"past_actions": 4}, "delay 2. Using length scale 0.1; the effector in columns 6, 7; a memory of 4"),
        ("Mixed", {"whiten": False}, "an effector that is learnt"),
    ],
)
def test_naming_a_setting_changes_only_that_one_and_the_line_says_what_is_used(name, given, line, tmp_path, capsys):
    plain, named = (
        stored(train(f"pushers:{name}-v0", tmp_path / str(len(own)), steps=1100, updates_per_cycle=1, **own))
        for own in ({}, given)
    )
    assert {key: value for key, value in named.items() if plain[key] != value} == given
    assert line in capsys.readouterr().err.rpartition("Probe")[2]


def test_the_documented_defaults_are_what_runs(tmp_path):
    plain, auto, unprobed = (
        stored(train("toys:Point-v0", tmp_path / str(number), {"steps": 200, "eval_episodes": 1}, **given))
        for number, given in enumerate([{}, {"gamma": "auto"}, {"probe": False}])
    )
    documented = as_table(settings_class("ddpg-her")())
    assert plain == auto
    assert {name for name in plain if plain[name] != unprobed[name]} <= measured_settings() | {"probe"}
    assert {name for name, value in documented.items() if value not in ("auto", plain[name])} <= measured_settings()


def test_a_published_config_gains_no_value_when_it_is_run_again(tmp_path):
    config = ROOT / "tests/fixtures/config-of-a-published-run.toml"
    given = {"steps": 1, "eval_episodes": 1}
    again = stored(her.train(her.Config(config=config, out=tmp_path, **given)))
    worked_out = {"effector": [0, 1, 2], "image_shift": 0, "data_weight": 0}
    assert again == as_table(RunSettings(), settings_class("ddpg-her")()) | read_config(config) | given | worked_out
    assert (again["near_distance"], again["effector_offset"]) == ("off", False)


def test_a_runs_config_on_another_task_is_measured_anew_but_keeps_what_was_chosen(tmp_path, capsys):
    first = train("toys:Point-v0", tmp_path / "first", steps=240, min_std=0.5)
    config = her.Config(config=first.out / "config.toml", out=tmp_path / "other", env_kwargs={"threshold": 0.25})
    other = stored(her.train(config))
    assert (stored(first)["length_scale"], other["length_scale"], other["min_std"]) == (0.15, 0.25, 0.5)
    assert "Using length scale 0.25" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "redraws"),
    [
        ("moved_redraws = 0\nlift_redraws = 3\nlift_direction = [0.0, 0.0, 1.0]", 3),
        ("moved_redraws = 1\nlift_redraws = 0", 1),
        ("moved_redraws = 0\nlift_redraws = 0\ncoast_distance = 0.1", 8),
    ],
)
def test_removed_settings_migrate_to_their_successor(old, redraws, tmp_path):
    (tmp_path / "old.toml").write_text(f'env = "FetchPush-v4"\n{old}')
    assert her.Config(config=tmp_path / "old.toml").moved_redraws == redraws


def test_a_version_1_config_gets_no_probe(tmp_path, capsys):
    config = TESTS / "fixtures/run-v1/config.toml"
    settings = stored(her.train(her.Config(config=config, out=tmp_path, steps=1)))
    assert (read_config(config) | {"steps": 1, "probe": False, "average_share": 0}).items() <= settings.items()
    assert "Probe" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["Pusher", "Mixed"])
def test_a_probed_run_resumes_exactly_and_repeats_from_its_config(name, tmp_path):
    whole = train(f"pushers:{name}-v0", tmp_path / "whole", steps=2400)
    train(f"pushers:{name}-v0", tmp_path / "cut", steps=1920)
    her.train(her.Config(resume=tmp_path / "cut", steps=2400))
    her.train(her.Config(config=whole.out / "config.toml", out=tmp_path / "again"))
    assert (stored(whole)["effector"] == "learnt") == stored(whole)["whiten"] == (name == "Mixed")
    assert_same_run(whole.out, tmp_path / "cut")
    assert_same_run(whole.out, tmp_path / "again")


@pytest.mark.parametrize("learners", ["all", pytest.param(1, marks=pytest.mark.slow)])
def test_ranks_agree(learners, tmp_path):
    options = flags(TINY, env="pushers:Pusher-v0", steps=1500, learners=learners)
    assert run("train", "--out", tmp_path, *options, ranks=2).stderr.count("columns 6, 7") == 1


def test_a_whitening_policy_exports_and_warm_starts(tmp_path):
    import onnxruntime

    from her.cli import main

    trained = train("pushers:Mixed-v0", tmp_path / "run", steps=1500)
    seen = gym.make("Mixed-v0").reset(seed=3)[0]
    assert main(["export", str(trained.out / "checkpoint"), "--out", str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (exported,) = session.run(None, {key: np.float32([value]) for key, value in seen.items()})
    np.testing.assert_allclose(exported[0], trained.policy.act(seen), atol=1e-3)
    again = train("pushers:Mixed-v0", tmp_path / "again", steps=1, init_from=trained.out / "checkpoint")
    np.testing.assert_allclose(again.policy.act(seen), trained.policy.act(seen), atol=0.05)
