"""Grasp trials, which exploration plays until an object is often lifted."""

import numpy as np
import pytest
from helpers import agent_for, aid_of, assert_same_run, explored, flags, run, train

from her.aids.grasping import Grasping, _trial
from her.formats.config_file import read_config

KNOWN = {"effector": "0..", "length_scale": 0.05, "grasp_trials": True}


def played(cycles, task="Crane", **settings):
    """An agent that does not learn, and its next episodes."""
    idle = {"episodes_per_cycle": 10, "updates_per_cycle": 1, "learning_rate": 1e-9}
    agent = agent_for(f"crane:{task}-v0", **KNOWN | idle | settings)
    for _ in range(cycles):
        agent.cycle()
    return agent, explored(agent)


def lifts(episodes):
    return sum(episode.observations["achieved_goal"][:, 2].max() > 0.05 for episode in episodes)


def test_a_trial_comes_down_open_closes_and_rises():
    trial = _trial(2, np.array([-1.0]))
    next(trial)
    offsets = [[3, 4, -1], [0.6, 0.8, -1], [0, 0, -0.2], [0, 0, -0.1], *[[0, 0, 0]] * 4]
    moves, grips = zip(*(trial.send(np.array(offset, float)) for offset in offsets), strict=True)
    np.testing.assert_allclose(moves, [[3, 4, 0.5], [0.6, 0.8, 0], [0, 0, -0.2], [0, 0, -0.1], *[[0, 0, 2]] * 4])
    assert np.ravel(grips).tolist() == [1, 1, *[-1] * 6]
    with pytest.raises(StopIteration):
        trial.send(np.zeros(3))


def test_a_hand_that_gets_no_nearer_closes_where_it_is():
    trial = _trial(3, np.array([1.0]))
    next(trial)
    assert [trial.send(np.array([0, 0, -1.0]))[1][0] for _ in range(6)] == [-1, -1, -1, -1, 1, 1]


@pytest.mark.parametrize(("task", "closes"), [("Crane", 1), ("CraneReversed", -1)])
def test_trials_find_the_gripper_and_the_way_it_closes(task, closes):
    agent, episodes = played(8, task, episodes_per_cycle=20)
    aid = aid_of(agent, Grasping)
    assert aid.gripper.tolist() == [False, True, False, False]
    assert closes * aid.closing[1] > 20
    assert lifts(episodes) >= 3
    assert lifts(played(1, task, episodes_per_cycle=20, grasp_trials=False)[1]) == 0


def test_trials_end_once_most_episodes_lift():
    agent, _ = played(3)
    aid_of(agent, Grasping).lifted_share = 0.7
    agent.cycles += 1
    assert lifts(explored(agent)) == 0


def test_goals_on_the_table_leave_exploration_as_it_was():
    on, off = (played(2, "CraneLevel", grasp_trials=trials)[1] for trials in (True, False))
    assert all(ours.matches(theirs) for ours, theirs in zip(on, off, strict=True))


def still(actions, moment, rng):
    return 0 * actions + [0.1, 0, 0, 0]


def test_a_users_explorer_alone_chooses_the_actions():
    _, episodes = played(2, explorer="test_grasping:still")
    assert {tuple(action) for episode in episodes for action in episode.actions > 0} == {(True, False, False, False)}


def test_the_probe_turns_trials_on_for_an_object_only(tmp_path):
    runs = (train(env, tmp_path / env[:4], steps=1200) for env in ("FetchPickAndPlace-v4", "toys:Point-v0"))
    assert [read_config(one.out / "config.toml")["grasp_trials"] for one in runs] == [True, False]


def test_a_resume_is_exact_on_two_ranks(tmp_path):
    options = flags(env="crane:Crane-v0", probe=False, eval_every=640, eval_episodes=2, **KNOWN)
    for name, steps in (("whole", 1920), ("parts", 960)):
        run("train", "--out", tmp_path / name, *options, "--steps", steps, ranks=2)
    run("train", "--resume", tmp_path / "parts", "--steps", 1920, ranks=2)
    assert_same_run(tmp_path / "whole", tmp_path / "parts", metrics=False)
