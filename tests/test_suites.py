"""The adapters for outside suites, and the script that runs them. The suites are no dependency of her."""

import importlib
import runpy
import tomllib

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT

EXAMPLES = ROOT / "docs/examples"
METAWORLD = list(tomllib.loads((EXAMPLES / "metaworld_goals.toml").read_text()))

# The suites warn of their own spaces, of their scripts' gains, and of a missing display.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make(suite, name, monkeypatch):
    pytest.importorskip(suite)
    monkeypatch.syspath_prepend(EXAMPLES)
    return gym.make(f"{suite}_goals:{name.title().replace('-', '')}-v0")


def flags_of_episode(env, seed, act, options=None):
    """Plays an episode, in which the goal must stay and each reward must agree with the suite's flag."""
    seen, flags, truncated = [env.reset(seed=seed, options=options)[0]], [], False
    while not truncated:
        observation, reward, _, truncated, info = env.step(np.float32(np.clip(act(), -1, 1)))
        assert reward == info["is_success"] - 1
        assert observation in env.observation_space
        seen.append(observation)
        flags.append(info["is_success"])
    achieved, desired = (np.array([one[key] for one in seen]) for key in ("achieved_goal", "desired_goal"))
    assert (desired == desired[0]).all()
    np.testing.assert_equal(env.unwrapped.compute_reward(achieved, desired, {}) == 0, [False, *flags])
    return flags


@pytest.mark.slow
@pytest.mark.parametrize("name", METAWORLD)
def test_metaworlds_script_succeeds_in_time_and_the_reward_agrees_with_its_flag(name, monkeypatch):
    env = make("metaworld", name, monkeypatch)
    script = importlib.import_module("metaworld.policies").ENV_POLICY_MAP[f"{name}-v3"]

    def play(seed, gain):
        policy = script()
        return flags_of_episode(env, seed, lambda: policy.get_action(env.unwrapped.seen.copy()) * [gain, gain, gain, 1])

    # The scripts are tuned for single steps, and some overshoot when their actions are repeated.
    episodes = [play(seed, gain) for seed in range(3) for gain in (1, 0.25)]
    assert any(map(any, episodes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cube-single", "cube-double", "cube-triple"])
def test_ogbenchs_script_moves_every_cube_and_the_reward_agrees_with_its_flag(name, monkeypatch):
    env = make("ogbench", name, monkeypatch)
    task = env.unwrapped
    script = importlib.import_module("ogbench.manipspace.oracles.markov.cube_markov").CubeMarkovOracle(env=task.env)

    def act():
        """The script moves one cube, so it is given each in turn, the lowest target first."""
        targets = task.goal.reshape(-1, 3)
        if script.done and len(waiting) > 1:
            waiting.pop(0)
            script.reset(None, None)
        cube = np.argsort(targets[:, 2])[waiting[0]]
        target = {"block": cube, "block_pos": targets[cube], "block_yaw": [0]}
        return script.select_action(None, task.info | {f"privileged/target_{key}": target[key] for key in target})

    episodes = []
    for number in range(1, 6):
        waiting = list(task.cubes)
        np.random.seed(number)
        script.reset(None, None)
        episodes.append(flags_of_episode(env, number, act, {"task_id": number}))
    assert any(map(any, episodes))


@pytest.mark.slow
def test_an_ogbench_episode_follows_from_its_seed_and_all_five_tasks_are_drawn(monkeypatch):
    env = make("ogbench", "cube-triple", monkeypatch)

    def play(seed):
        first = env.reset(seed=seed)[0]
        return first, [env.step(np.float32([0.5, 0, -1, 0.2, 1]))[0] for _ in range(5)], env.unwrapped.env.cur_task_id

    plays = [play(seed) for seed in range(30)]
    np.testing.assert_equal([play(seed) for seed in range(30)], plays)
    assert {number for *_, number in plays} == {1, 2, 3, 4, 5}


def test_the_unseen_tasks_run_only_when_asked_for(capsys):
    sweep_flags = runpy.run_path(ROOT / "results/scripts/suites.py")["sweep_flags"]
    seen, unseen = (set(sweep_flags(["metaworld", *flag])[0].split("=")[-1].split(",")) for flag in ([], ["--unseen"]))
    assert (len(seen), len(unseen), len(seen | unseen)) == (35, 15, 50)
    assert "metaworld_goals:PegInsertSide-v0" in unseen
    with pytest.raises(SystemExit):
        sweep_flags(["metaworld", "--only", "hammer"])
    assert "hammer is not among the seen tasks" in capsys.readouterr().err
