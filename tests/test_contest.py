"""A rival learner, which a run keeps if it reaches more goals."""

import numpy as np
import pytest
from helpers import agent_for, assert_same_run, explored, flags, run, train

import her
from her.formats.config_file import read_config

SHORT = {"steps": 800, "episodes_per_cycle": 1, "eval_episodes": 1, "updates_per_cycle": 1}
# The first learner cannot learn, and the rival can.
LAME = {"learning_rate": 1e-9, "rival": {"learning_rate": 3e-3}, "gamma": 0.8, "updates_per_cycle": 25}


@pytest.mark.parametrize(
    ("given", "rival"),
    [
        ({}, {"waypoints": False, "frontier": False, "gamma": "auto", "goal_input": "difference", "goal_noise": 0}),
        ({"gamma": 0.9, "frontier": True}, {"waypoints": False, "goal_input": "difference", "goal_noise": 0}),
        ({"waypoints": True}, None),
    ],
)
def test_waypoints_are_on_trial_unless_the_user_asks_for_them(given, rival, tmp_path):
    found = read_config(train("far:Zigzag-v0", tmp_path, **SHORT, **given).out / "config.toml")
    assert found["waypoints"]
    assert found["rival"] == (rival | {"relabel_k": 4, "real_goal_share": 0.3} if rival else {})


def test_the_distance_of_goals_does_not_rest_on_one_episode(tmp_path):
    runs = (train("far:Zigzag-v0", tmp_path / str(seed), **SHORT | {"steps": 400}, seed=seed) for seed in range(5))
    assert [read_config(one.out / "config.toml")["waypoints"] for one in runs] == [True] * 5


def test_a_match_is_one_episode_that_both_play_and_only_a_difference_counts():
    agent = agent_for("toys:Point-v0", rival={"gamma": 0.5})
    first = [episode.seed for episode in explored(agent)]
    agent.cycles = 1
    assert [episode.seed for episode in explored(agent)] == first
    for agent.cycles, reached in ((0, [True, False, False, False]), (1, [True, False, True, True])):
        agent._score(dict(zip("abcd", reached, strict=True)))
    assert agent.wins == pytest.approx([0, 1 + 11 / 12])
    assert (agent.lead, agent.leader, agent.decided) == (pytest.approx(1.9167 / 2.9167**0.5, abs=1e-3), 1, False)


@pytest.mark.learns
def test_the_run_keeps_the_learner_that_reaches_more_goals_and_resumes_exactly(tmp_path):
    options = LAME | {"eval_episodes": 50, "eval_every": 1920}
    whole = train("toys:Point-v0", tmp_path / "whole", steps=3840, **options)
    assert whole.metrics[-1]["rival_leads"] == 1
    assert whole.success_rate >= 0.8
    train("toys:Point-v0", tmp_path / "parts", steps=1920, **options)
    her.train(her.Config(resume=tmp_path / "parts", steps=3840))
    assert_same_run(whole.out, tmp_path / "parts")


def test_a_range_that_the_probe_narrows_is_on_trial(tmp_path):
    found = read_config(train("far:Saturates-v0", tmp_path, **SHORT | {"steps": 1200}).out / "config.toml")
    assert (found["action_range"], found["rival"]["action_range"], found["rival"]["random_actions"]) == (0.25, 1, 0.2)


def test_a_rival_with_another_range_of_actions_learns_from_the_same_moves():
    agent = agent_for("toys:Point-v0", action_range=0.25, past_actions=1, rival={"action_range": 1})
    for _ in range(2):  # a match: each plays once
        agent.cycle()
    for learner, share in ((agent, 0.25), (agent.rival, 1)):
        episodes = [episode.rows for episode in learner.batches.store.episodes()]
        columns = learner.columns
        for rows in episodes:
            free = np.abs(rows[1:, columns.achieved]) < 1
            moves = np.diff(rows[:, columns.achieved], axis=0)[free]
            np.testing.assert_allclose(0.2 * share * rows[:-1, columns.action][free], moves, atol=1e-6)
            np.testing.assert_array_equal(rows[1:, columns.history], rows[:-1, columns.action])
    assert [np.abs(rows[:, columns.action]).max() > 0.25 for rows in episodes[::4]] == [False, True]


@pytest.mark.slow
@pytest.mark.learns
def test_gentle_actions_are_given_up_where_they_cannot_reach_the_goal(tmp_path):
    given = {"action_range": 0.25, "rival": {"action_range": 1}, "waypoints": False, "frontier": False}
    found = her.train(her.Config("far:Sticks-v0", tmp_path, steps=8000, eval_episodes=30, **given))
    assert (her.load_policy(tmp_path / "checkpoint").action_range, found.success_rate > 0.8) == (1, True)


def test_a_users_sampler_turns_the_trial_off(tmp_path):
    found = read_config(
        train("far:Zigzag-v0", tmp_path, **SHORT, sampler="her.replay.view:uniform").out / "config.toml"
    )
    assert (found["waypoints"], found["rival"]) == (True, {})


def test_a_rival_that_gets_nowhere_is_given_up_like_the_first_learner():
    still = {"noise": 0, "random_actions": 0, "learning_rate": 1e-9, "episodes_per_cycle": 1}
    agent = agent_for("far:Zigzag-v0", frontier=True, gamma=0.9, length_scale=1, rival={"frontier": False}, **still)
    lengths = [[len(episode) for episode in explored(agent)] for agent.cycles in (0, 1)]
    assert lengths == [[32], [32]]  # three look-aheads have passed, out of 400 steps


def test_the_loser_stops_learning():
    agent = agent_for("toys:Point-v0", rival={"gamma": 0.5})
    agent.decided = True
    before = {name: agent.tensors[name].clone() for name in ("weights", "rival.weights")}
    agent.cycle()
    assert [np.array_equal(agent.tensors[name], old) for name, old in before.items()] == [False, True]


def test_a_resume_in_the_middle_of_a_match_is_exact_with_a_separate_learner(tmp_path):
    options = [*flags(env="toys:Point-v0", learners=1, probe=False, eval_every=48), "--rival", "gamma=0.5"]
    for name, steps in (("whole", 240), ("parts", 48)):
        run("train", "--out", tmp_path / name, *options, "--steps", steps, ranks=2)
    run("train", "--resume", tmp_path / "parts", "--steps", 240, ranks=2)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        ({"replay_size": 500}, "share their episodes"),
        ({"mirror": True}, "lacks the observations of a Fetch task"),
        ({"gama": 0.5}, "Did you mean gamma"),
    ],
)
def test_a_rival_that_cannot_work_is_refused(rival, message):
    with pytest.raises(her.InputError, match=message):
        agent_for("toys:Point-v0", rival=rival)
