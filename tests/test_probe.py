"""What the probe finds, and the settings that follow."""

import gymnasium as gym
import numpy as np
import pushers
import pytest
import torch
from helpers import TESTS, TINY, assert_same_run, flags, run, train

import her
from her.agents.hindsight import recipe
from her.config_file import read_config
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs.task import Task
from her.exploration.probe import Probe

SMALL = {"hidden_size": 64, "hidden_layers": 2, "eval_every": 10**6, "eval_episodes": 50, "device": "cpu"}


def findings(env, seed=0, **kwargs):
    return Probe(Task(env, kwargs), Context(Communicator(), 1, torch.device("cpu"), seed), 7).run()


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
        ("OutOfReach", {}, None),
    ],
)
def test_the_effector_is_found_or_rightly_not(name, kwargs, effector, seed):
    found = findings(f"pushers:{name}-v0", seed, **kwargs)
    assert (found.has_object, found.effector, found.lift_direction) == (True, effector, None)
    assert found.threshold == pytest.approx(0.1 * kwargs.get("unit", 1))


@pytest.mark.parametrize(("name", "has_offset"), [("Pusher", True), ("NoOffset", False), ("Arm", False)])
def test_an_offset_is_found_only_where_one_is_observed(name, has_offset):
    assert findings(f"pushers:{name}-v0").has_offset == has_offset


@pytest.mark.parametrize(("env", "threshold"), [("toys:Point", 0.15), ("toys:Dense", None), ("pushers:Drifting", 0.1)])
def test_a_goal_that_never_rests_is_no_object(env, threshold):
    found = findings(f"{env}-v0")
    assert (found.has_object, found.effector, found.threshold) == (False, None, threshold)


@pytest.mark.parametrize(("env", "lift"), [("FetchPush-v4", None), ("FetchPickAndPlace-v4", [0, 0, 1])])
def test_fetch_gives_what_its_presets_were_told(env, lift):
    found = findings(env)
    assert (found.effector, found.threshold, found.length_scale) == ((0, 1, 2), 0.05, 0.05)
    np.testing.assert_equal(found.lift_direction, lift)


def test_the_default_learns_to_push(tmp_path):
    assert train("pushers:Pusher-v0", tmp_path, SMALL, steps=14_000, env_kwargs={"unit": 1000}).success_rate >= 0.7


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("Mixed", 0.7), ("Arm", 0.3)])
def test_the_default_learns_to_push_with_mixed_columns_or_joint_control(name, least, tmp_path):
    assert train(f"pushers:{name}-v0", tmp_path, SMALL, steps=50_000, hidden_layers=3).success_rate >= least


@pytest.mark.slow
def test_with_joint_angles_alone_the_read_out_moves_the_object_more_often(tmp_path):
    default, without = (
        train("pushers:BlindArm-v0", tmp_path / name, SMALL, steps=15_000, **settings).metrics[-1]["moved_share"]
        for name, settings in [("default", {}), ("without", {"learn_effector": False})]
    )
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
    expected = {"gripper_index": 6, "length_scale": 0.1, "reach_distance": 0.1, "min_std": 0.02, "gamma": 0.9167}
    expected |= {"near_distance": 0.1, "learning_rate": 0.002, "polyak": 0.9}
    assert expected.items() <= stored(finished).items()


@pytest.mark.parametrize("given", [{"effector": "off"}, {"gripper_index": "off"}, {"gripper_index": 2, "min_std": 0.5}])
def test_a_given_value_wins(given, tmp_path):
    settings = stored(train("pushers:Pusher-v0", tmp_path, steps=600, **given))
    assert (given | {"effector": "off", "learn_effector": False}).items() <= settings.items()
    assert settings["state_min_std"] == ("auto" if "min_std" in given else 0)


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        ("FetchPush-v4", {}, (0.002, 0.05, 140)),
        ("FetchSlide-v4", {}, (None, None, 100)),
        ("FetchReach-v4", {}, (None, None, 200)),
        ("FetchPush-v4", {"images": True, "camera": 16}, (None, None, 200)),
    ],
)
def test_only_pushing_and_lifting_without_images_learn_in_larger_steps(env, given, expected):
    values = recipe.settings_for(findings(env), Task(env, **given), 4, {})
    assert tuple(map(values.get, ("learning_rate", "near_distance", "updates_per_cycle"))) == expected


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
    assert stored(whole)["learn_effector"] == stored(whole)["whiten"] == (name == "Mixed")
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
