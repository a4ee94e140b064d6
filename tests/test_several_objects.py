"""Goals of several parts: finding them, the networks' inputs, the rewards and the order of stages."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import agent_for, aid_of, assert_same_run, explored, flags, inputs_for, run, train
from hypothesis import given
from hypothesis import strategies as st

import her
from her.agents.hindsight.explorers import Moment
from her.aids.stages import StagedGoals
from her.formats.config_file import read_config
from her.goals.parts import Parts
from her.goals.point import GOAL_KEYS, Reading
from her.planners.stages import Stages
from her.planners.waypoints import Waypoints
from her.policies.export import export

KNOWN = {"goal_parts": 2, "object_columns": list(range(2, 10)), "effector": [0, 1], "length_scale": 0.2}
SHORT = {"steps": 2400, "eval_every": 10**6, "eval_episodes": 2}


@pytest.fixture(scope="module")
def pucks(tmp_path_factory):
    return train("far:Pucks-v0", tmp_path_factory.mktemp("parts") / "pucks", **SHORT)


def config_of(trained):
    return read_config(trained.out / "config.toml")


def test_the_probe_finds_the_objects_and_their_columns(pucks):
    found = config_of(pucks)
    assert (found["goal_parts"], found["object_columns"], found["effector"]) == (2, list(range(2, 10)), [0, 1])
    assert found["part_radius"] == pytest.approx(0.2, rel=0.02)


def test_a_threshold_on_the_whole_goal_is_shared_among_three_objects(tmp_path):
    found = config_of(
        train("far:Pucks-v0", tmp_path, **SHORT | {"steps": 4000}, env_kwargs={"count": 3, "joint": True})
    )
    assert found["goal_parts"] == 3
    assert found["part_radius"] == pytest.approx(0.2 / 3**0.5, rel=0.02)


def test_a_velocity_is_not_taken_for_a_second_object(tmp_path):
    assert config_of(train("far:Cart-v0", tmp_path, **SHORT | {"steps": 4000}))["goal_parts"] == 1


def test_the_lowest_goal_comes_first_and_an_object_is_let_go_before_the_next():
    planner = Stages(Parts(6, count=2), radius=0.1, effector=[0, 1, 2], clearance=0.3)
    goals = np.array([[0, 0, 1.2, 0, 0, 1.0]])
    aim, stage = np.zeros((1, 6)), np.zeros((1, 1))

    def after(effector, top, base):
        aim[:], stage[:] = planner.plan(np, Reading(np.array([effector]), np.array([[*top, *base]]), goals), stage)
        return stage.item()

    assert after([5, 5, 5], top=[2, 0, 1], base=[1, 0, 1]) == 2
    assert after([0, 0, 1], top=[2, 0, 1], base=[0, 0, 1]) == 2  # placed, but still held
    assert after([0, 0, 2], top=[2, 0, 1], base=[0, 0, 1]) == 1
    assert after([0, 0, 1.2], top=[0, 0, 1.2], base=[0, 0, 1]) == 1  # near the base again, which is left alone
    assert after([0, 0, 1.2], top=[0, 0, 1.2], base=[0.5, 0, 1]) == 2  # the base was knocked away
    assert after([0, 0, 1.2], top=[2, 0, 1], base=[0.5, 0, 1]) == 2
    np.testing.assert_allclose(aim, [[2, 0, 1, 0, 0, 1]], atol=2e-4)


@given(st.integers(0, 10**6))
def test_swapping_two_objects_changes_only_the_inputs_that_name_the_chosen_one(seed):
    features = inputs_for(10, 4, effector=[0, 1], goal_parts=2, object_columns=list(range(2, 10)))
    rng = np.random.default_rng(seed)
    observation, achieved, goal = (rng.normal(size=(3, width)) for width in (10, 4, 4))
    swapped = observation[:, [0, 1, 6, 7, 8, 9, 2, 3, 4, 5]], achieved[:, [2, 3, 0, 1]], goal[:, [2, 3, 0, 1]]
    ours, theirs = features.compute(np, Reading(observation, achieved, goal)), features.compute(np, Reading(*swapped))
    assert ours.shape[1] == len(features.units)
    assert np.flatnonzero((ours != theirs).any(0)).tolist() == [12, 13]
    np.testing.assert_allclose(features.compute(torch, Reading(*map(torch.from_numpy, swapped))), theirs)


@pytest.mark.parametrize(("placed_share", "care"), [(0.1, 0), (0.35, 0.5), (0.9, 1)])
def test_one_part_is_judged_and_clumsiness_costs_more_as_skill_grows(placed_share, care):
    agent = agent_for("far:Pucks-v0", **KNOWN, rest_tolerance=0)
    agent.cycle()
    store, columns, rng = agent.batches.store, agent.columns, np.random.default_rng(0)
    samples = agent.batches.hindsight.relabel(store, store.at(np.zeros(200, int)), rng)
    # The effector and the first puck arrive at its goal. The second is knocked half a length scale from its own.
    for rows, places in ((samples.now, [0.2, 0, 5, 0]), (samples.after, [0, 0, 5.1, 0])):
        rows[:, columns.achieved], rows[:, columns.desired] = torch.tensor(places), torch.tensor([0.0, 0, 5, 0])
        rows[:, :2] = 0
    aid_of(agent, StagedGoals).placed_share = placed_share
    aid_of(agent, StagedGoals).edit(samples, agent.batches.hindsight, rng)
    first = samples.after[:, columns.desired][:, 2] == 5.1
    assert 0.9 < first.float().mean() < 1
    np.testing.assert_allclose(samples.reward[first], -0.5 - care * 2 * 0.5, atol=1e-5)  # holding, and disturbing
    np.testing.assert_allclose(samples.reward[~first], -0.5 - care * 2, atol=1e-5)  # straying, and disturbing


def test_exploring_ends_once_an_object_is_lost():
    aid = aid_of(agent_for("far:Pucks-v0", **KNOWN), StagedGoals)

    def given_up(time, episodes, places):
        seen = {"achieved_goal": np.array(places), "desired_goal": np.zeros((len(episodes), 4))}
        return aid.gives_up(Moment(seen, np.array(episodes), time, 0)).tolist()

    assert given_up(0, [0, 1], [[1, 0, 0, 0], [5, 0, 0, 0]]) == [False, False]
    assert given_up(1, [0, 1], [[1, 0, 0.61, 0], [5.59, 0, 0, 0]]) == [True, False]
    assert given_up(2, [1], [[5.5, 0, 0, 0]]) == [False]


def test_a_batch_of_episodes_plays_as_single_ones_do(pucks):
    policy, env = her.load_policy(pucks.out / "checkpoint"), her.make_env("far:Pucks-v0")
    for episode in her.evaluate(pucks, episodes=3)["per_episode"]:
        policy.reset()
        seen = env.reset(seed=episode["seed"])[0]
        for _ in range(60):
            seen = env.step(policy.act(seen))[0]
        distance = np.linalg.norm(seen["achieved_goal"] - seen["desired_goal"])
        assert distance == pytest.approx(episode["final_distance"], abs=1e-3)


@pytest.mark.slow
def test_two_ranks_resume_exactly(tmp_path):
    # With one episode a cycle, a budget cannot shorten the last cycle.
    options = {"env": "far:Pucks-v0", "episodes_per_cycle": 1, "eval_every": 10**6, "eval_episodes": 2}
    for name, steps in (("whole", 2400), ("parts", 1800)):
        run("train", "--out", tmp_path / name, *flags(**options, steps=steps), ranks=2)
    run("train", "--resume", tmp_path / "parts", "--steps", 2400, ranks=2)
    assert_same_run(tmp_path / "whole", tmp_path / "parts", metrics=False)
    assert her.load_policy(tmp_path / "whole").planners[0].goal.parts == 2


@pytest.mark.parametrize("settings", [{"effector": "off"}, {"past_readings": 2}])
def test_parts_combine_with_other_aids(settings):
    agent = agent_for("far:Pucks-v0", **KNOWN | settings)
    for _ in range(3):
        agent.cycle()
    assert all(np.isfinite(weights).all() for layer in agent.policy.layers for weights in layer)


@pytest.mark.parametrize("settings", [{}, {"waypoints": True, "past_readings": 1, "past_actions": 1}])
def test_an_export_takes_the_objects_in_turn(settings, tmp_path):
    agent = agent_for("far:Pucks-v0", **KNOWN | settings, part_radius=0.9, episodes_per_cycle=16)
    agent.cycle()
    policy, episodes = agent.policy, explored(agent)
    export(policy, tmp_path / "p.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    memory, stages = np.zeros((len(episodes), session.get_inputs()[-1].shape[1]), np.float32), set()
    for step in range(min(map(len, episodes))):
        seen = {key: np.float32([one.observations[key][step] for one in episodes]) for key in GOAL_KEYS}
        action, memory = session.run(["action", "next_memory"], seen | {"memory": memory})
        np.testing.assert_allclose(action, policy.choose(seen), atol=1e-4)
        stages |= set(memory[:, -1])
    assert stages == {1, 2}


def test_waypoints_lead_the_object_that_is_being_placed():
    goal, corner = Parts(4, count=2), np.float32([[0, 0], [1, 0], [1, 1]])
    table = np.int16([[-1, -1, 1], [-1, -1, -1], [1, -1, -1]])
    observations = {"observation": np.zeros((1, 2)), "achieved_goal": np.array([[5.0, 5, 0, 0]])}
    observations["desired_goal"] = np.array([[5.05, 5, 1, 1]])
    for planner in (Stages(goal, 0.1, [], 0.1), Waypoints(goal, corner, table, reach=0.5)):
        observations, _ = planner.lead(np, observations, np.zeros((1, planner.memory_size)))
    np.testing.assert_allclose(observations["desired_goal"], [[5, 5, 0.5, 0]])


@pytest.mark.parametrize("aid", ["frontier", "waypoints"])
@pytest.mark.slow
def test_far_goals_combine_with_the_objects_that_the_probe_finds_and_resume(aid, tmp_path):
    options = SHORT | {"episodes_per_cycle": 1, "updates_per_cycle": 2, aid: True}
    whole = train("far:Pucks-v0", tmp_path / "whole", **options)
    train("far:Pucks-v0", tmp_path / "parts", **options | {"steps": 2100})
    her.train(her.Config(resume=tmp_path / "parts", steps=2400))
    assert_same_run(whole.out, tmp_path / "parts", metrics=False)
    assert list(map(type, whole.policy.planners)) == [Stages, Waypoints][: 1 + (aid == "waypoints")]


def test_a_setting_is_checked_against_what_the_probe_finds(tmp_path):
    with pytest.raises(her.InputError, match="for one object only"):
        train("far:Pucks-v0", tmp_path / "run", **SHORT, effector="learnt")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goal_parts": 3}, "does not divide the goal's 4 entries"),
        ({"object_columns": [2, 3, 4]}, "equally many columns"),
        ({"object_columns": [2, 10]}, "below 10"),
        ({"object_columns": [2, 2]}, "all different"),
        ({"effector": "learnt"}, "for one object only"),
        ({"effector": [0, 1, 2]}, "at most 2 columns"),
    ],
)
def test_parts_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(her.InputError, match=message):
        agent_for("far:Pucks-v0", **KNOWN | settings)


@pytest.mark.learns
@pytest.mark.slow
def test_two_pucks_are_placed_with_no_settings(tmp_path):
    assert train("far:Pucks-v0", tmp_path, {}, steps=30_000, eval_every=10**6).success_rate >= 0.8
