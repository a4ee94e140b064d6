"""What the six algorithms outside the hindsight core have in common with it: commands, resume and ranks."""

import json
import shutil

import games
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from helpers import CASES, REPLAY, ROOT, SMALL, TESTS, assert_same_run, run, saved_episodes, train, train_until

import her
from her.cli import main
from her.envs.task import Task
from her.evaluation.success import mean_interval


@pytest.mark.parametrize("case", CASES)
def test_it_resumes_exactly_evaluates_renders_and_plots(case, tmp_path, capsys):
    env, settings = CASES[case]
    train(env, tmp_path / "whole", settings, steps=240)
    train_until(120, env, tmp_path / "halves", settings, steps=240, eval_every=120)
    resumed = her.train(her.Config(resume=tmp_path / "halves", steps=240, hidden_size="16"))
    assert resumed.metrics[-1]["updates"] > resumed.metrics[0]["updates"] > 0
    assert_same_run(tmp_path / "whole", tmp_path / "halves", metrics=False)

    folder = str(tmp_path / "whole")
    assert main(["eval", folder, "--episodes", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["mean_return"] == pytest.approx(np.mean([episode["return"] for episode in result["per_episode"]]))
    assert main(["render", folder, "--episodes", "1", "--out", str(tmp_path / "a.gif"), "--size", "32"]) == 0
    assert main(["plot", folder, *["--subgoals"] * (case == "hdqn"), "--out", str(tmp_path / "a.png")]) == 0
    assert main(["export", folder, "--out", str(tmp_path / "a.onnx")]) == (2 if case in ("hdqn", "maddpg") else 0)
    assert (tmp_path / "a.onnx").exists() == (case not in ("hdqn", "maddpg"))
    assert {"a.gif", "a.png"} <= {file.name for file in tmp_path.iterdir()}


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"hdqn", "maddpg"}))
def test_it_exports_starts_from_a_policy_and_takes_demonstrations(case, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, settings = CASES[case]
    first = train(env, tmp_path / "first", settings, steps=120)
    seen = her.make_env(env).reset(seed=0)[0]
    assert main(["export", str(first.out), "--out", str(tmp_path / "a.onnx")]) == 0
    inputs = seen if isinstance(seen, dict) else {"observation": [seen] * 4 if case == "dqn-pixels" else seen}
    inputs = {key: np.array([value], np.float32) for key, value in inputs.items()}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, inputs)
    np.testing.assert_allclose(exported[0], first.policy.act(seen), atol=1e-5)

    more = {"init_from": first.out, "learning_rate": 1e-12, "seed": 1}
    if "replay_size" in settings:
        assert main(["record", str(first.out), "--dataset", "shown-v0", "--episodes", "2"]) == 0
        more |= {"demos": "shown-v0", "replay_size": 2000}
    second = train(env, tmp_path / "second", settings, steps=1, **more)
    np.testing.assert_allclose(second.policy.layers[0][0], first.policy.layers[0][0], atol=1e-6)
    if "demos" in more:
        plain = train(env, tmp_path / "plain", settings, steps=1, **more | {"demos": "off"})
        assert len(saved_episodes(second.out)) == len(saved_episodes(plain.out)) + 2
    with pytest.raises(her.InputError, match="add --hidden-size 16"):
        train(env, tmp_path / "other", settings, init_from=first.out, hidden_size=8)


def test_an_id_in_pettingzoos_registry_trains(tmp_path):
    import games
    import pettingzoo

    if not hasattr(pettingzoo, "register"):
        pytest.skip("PettingZoo has a registry from 1.27")
    pettingzoo.register("parallel", "mine/relay-v0", entry_point=games.Relay)
    assert train("mine/relay-v0", tmp_path, CASES["maddpg"][1], steps=40).steps >= 40


def test_two_ranks_stay_equal_resume_exactly_and_hand_their_replay_to_one(tmp_path):
    run(tmp_path, "episodic", ranks=2, program=[TESTS / "on_ranks.py"])
    for case in CASES:
        whole, halves = (tmp_path / "episodic" / case / name for name in ("whole", "halves"))
        assert_same_run(whole, halves, metrics=False)
        before = saved_episodes(whole)
        steps = her.train(her.Config(resume=whole)).steps
        assert her.train(her.Config(resume=whole, steps=steps + 1)).steps > steps
        if CASES[case][1].get("replay_size") == REPLAY["replay_size"]:  # others are full, and drop old episodes
            assert set(before) < set(saved_episodes(whole))


@pytest.mark.parametrize("case", CASES)
def test_a_stored_run_of_format_1_opens_and_resumes(case, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/algorithms-v1" / case, tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    assert her.evaluate(folder, episodes=2)["mean_return"] == pytest.approx(expected["mean_return"], rel=1e-3)
    before = her.train(her.Config(resume=folder))
    assert (
        her.train(her.Config(resume=folder, steps=before.steps + 40)).metrics[-1]["updates"]
        > before.metrics[-1]["updates"]
    )


@pytest.mark.learns
@pytest.mark.parametrize(
    ("algo", "continuous", "settings"),
    [
        ("ppo", False, SMALL | {"batch_size": 40, "epochs": 4}),
        ("ppo", True, SMALL | {"batch_size": 40, "epochs": 4}),
        ("reinforce", False, SMALL),
        ("reinforce", True, SMALL),
        ("dqn", False, REPLAY),
        ("ddpg", True, REPLAY | {"update_every": 4, "noise_start": 0.6, "batch_size": 64, "warm_up": 200}),
    ],
)
def test_it_learns_a_task_with_dict_observations_and_shifted_actions(algo, continuous, settings, tmp_path):
    more = {"algo": algo, "steps": 1200, "learning_rate": 0.01, "eval_episodes": 50}
    result = train("games:Guess-v0", tmp_path, settings, env_kwargs={"continuous": continuous}, **more)
    assert result.success_rate >= 0.9
    batch = {"hint": np.array([3, 4]), "noise": np.zeros((2, 2))}
    np.testing.assert_allclose(her.load_policy(tmp_path).act(batch).ravel(), [3, 4], atol=0.4)


@pytest.mark.parametrize(
    ("env", "algo"),
    [("Blackjack-v1", "ppo"), ("FrozenLake-v1", "dqn"), ("toys:Point-v0", "ddpg"), ("FetchReach-v4", "reinforce")],
)
def test_a_policy_takes_the_observation_as_the_task_gives_it(env, algo, tmp_path):
    train(env, tmp_path, SMALL, algo=algo, steps=1)
    task = her.make_env(env)
    assert task.action_space.contains(her.load_policy(tmp_path).act(task.reset(seed=0)[0]))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"algo": "ddpg"}, "discrete actions.*--algo dqn or ppo"),
        ("Pendulum-v1", {"algo": "dqn"}, "continuous actions.*--algo ddpg or ppo"),
        ("her/Catch-v0", {"algo": "ppo"}, "image.*--algo dqn"),
        ("CartPole-v1", {"algo": "dqn", "relabel": "future"}, "not a goal task"),
        ("CartPole-v1", {"algo": "dqn", "frames": 4}, "gives none"),
        ("CartPole-v1", {"algo": "dqn", "clip_ratio": 0.1}, "not a setting of dqn"),
        ("her/BitFlip-v0", {"algo": "dqn", "n_step": 3}, "--relabel none"),
        ("her/BitFlip-v0", {"algo": "dqn", "env_kwargs": {"n_bits": 0}}, "n_bits must be"),
        ("ALE/Pong-v5", {"algo": "dqn", "replay_size": 1e9}, "GB of cpu memory.*replay_size"),
        ("CartPole-v1", {"algo": "ppo", "value_clip": 1, "value_distribution": "quantile"}, "Drop either"),
        ("CartPole-v1", {"algo": "maddpg"}, "one agent.*PettingZoo"),
        ("games:Relay", {"algo": "ppo"}, "several agents.*--algo maddpg"),
        ("simple_spread_v4", {"algo": "maddpg"}, "write mpe2:simple_spread_v4"),
        ("games:when_hinted", {"algo": "maddpg"}, "No task is registered"),
        ("mpe2:simple_spread_v1", {"algo": "maddpg"}, "Did you mean simple_spread_v"),
        ("mpe2.simple_spread_v4:env", {"algo": "maddpg"}, "takes turns"),
        ("games:Relay", {"algo": "maddpg", "rule": "games:missing"}, "no class or function missing"),
        ("games:Relay", {"algo": "maddpg", "nearest": 1}, "--position-indices"),
    ],
)
def test_a_misfit_is_refused_before_anything_is_written(env, settings, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        train(env, tmp_path / "run", SMALL, **settings)
    assert not (tmp_path / "run").exists()


def test_a_rule_that_returns_the_wrong_shape_is_named(tmp_path):
    with pytest.raises(her.InputError, match="one_number must return one finite number for each of the 16 rows"):
        train("games:Relay", tmp_path, REPLAY, algo="maddpg", rule="games:one_number")


def test_short_random_episodes_are_not_taken_for_a_time_limit():
    assert Task(lambda: games.Counter(ends_at=1)).horizon == 1000


def test_divergence_stops_the_run(tmp_path):
    with pytest.raises(her.HerError, match=r"diverged.*learning_rate"):
        train("Pendulum-v1", tmp_path, REPLAY, algo="ddpg", learning_rate=1e30)


def test_the_interval_of_a_mean_by_hand():
    assert mean_interval([1, 3]) == pytest.approx([2 - 12.7062, 2 + 12.7062], rel=1e-5)
    assert mean_interval([1]) is None


def test_gymnasium_knows_the_tasks_that_come_with_her():
    assert gym.make("her.tasks:her/BitFlip-v0", n_bits=3).action_space.n == 3


@pytest.mark.learns
@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algo", "name", "mark"),
    [
        ("CartPole-v1", "ppo", "mean_return", 475),
        ("her/BitFlip-v0", "dqn", "success_rate", 0.9),
        ("her/Catch-v0", "dqn", "success_rate", 0.9),
    ],
)
def test_a_preset_learns_its_task(env, algo, name, mark, tmp_path):
    stop = {"stop_at_return" if name == "mean_return" else "stop_at_success": mark}
    assert train(env, tmp_path, stop, algo=algo, seed=7, stop_streak=1).metrics[-1][name] >= mark
