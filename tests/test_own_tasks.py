"""One test for each habit of users' own tasks."""

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import LEARNS, agent_for, assert_same_run, explored, train

import her
from her.envs.source import Source
from her.envs.task import Task
from her.tracking.metrics_reader import read_metrics


def relabelled(env, cycles=15, **settings):
    """Achieved goals, goals, rewards and terminal flags of sampled steps."""
    agent = agent_for(env, **{"random_actions": 1, "updates_per_cycle": 1, "episodes_per_cycle": 8} | settings)
    for _ in range(cycles):
        agent.cycle()
    batches, columns = agent.batches, agent.columns
    steps = batches.hindsight.relabel(
        batches.store, batches.store.draw(8000, np.random.default_rng(0)), np.random.default_rng(1)
    )
    achieved, goal = steps.after[:, columns.achieved], steps.now[:, columns.desired]
    return achieved.double().numpy(), goal.double().numpy(), steps.reward.numpy(), steps.terminal.numpy()


def at_goal(achieved, goal):
    return np.linalg.norm(achieved - goal, axis=1) < 0.15


@pytest.mark.learns
@pytest.mark.parametrize("name", ["ZeroOne", "Dense", "EndsEarly", "MatrixShaped", "FlagIsSuccess", "NoisySensor"])
def test_learns(name, tmp_path):
    assert train(f"toys:{name}-v0", tmp_path, LEARNS).success_rate >= 0.9


def test_noise_does_not_make_every_step_a_success_where_success_ends():
    achieved, goal, _, terminal = relabelled("toys:NoisySensorEndsEarly-v0", cycles=40)
    assert (terminal == at_goal(achieved, goal))[achieved[:, 0] < 0.8].mean() > 0.99


@pytest.mark.learns
def test_learns_with_a_lopsided_action_box(expert):
    assert expert.success_rate >= 0.9


@pytest.mark.learns
def test_learns_one_step_episodes(tmp_path):
    run = train("toys:OneStep-v0", tmp_path, LEARNS, episodes_per_cycle=32, steps=3200, max_episode_steps=1)
    assert run.success_rate >= 0.8


@pytest.mark.learns
@pytest.mark.slow
def test_learns_when_one_episode_outlasts_many_cycles_worth_of_steps(tmp_path):
    settings = {"max_episode_steps": 400, "steps": 8000, "episodes_per_cycle": "auto", "updates_per_cycle": "auto"}
    assert train("toys:Point-v0", tmp_path, LEARNS, **settings, eval_episodes=10).success_rate >= 0.9


@pytest.mark.learns
def test_hindsight_learns_a_task_that_none_does_not(tmp_path):
    hard = {"env_kwargs": {"size": 6, "threshold": 0.2}, "steps": 8000}
    assert train("toys:Point-v0", tmp_path / "future", LEARNS, **hard).success_rate >= 0.9
    assert train("toys:Point-v0", tmp_path / "none", LEARNS, **hard, relabel="none").success_rate <= 0.1


def test_the_whole_action_box_is_used_and_noise_scales_with_it():
    agent = agent_for("toys:LopsidedActions-v0", random_actions=0.5, episodes_per_cycle=50)
    played = explored(agent)  # the task asserts that actions stay inside
    actions = agent.policy.action_spec.to_task_units(np.concatenate([episode.actions for episode in played]))
    np.testing.assert_allclose([actions.min(0), actions.max(0)], [[0, -1], [5, 1]], atol=0.1)
    np.testing.assert_allclose(
        agent.policy.action_spec.to_task_units(np.array([[0, 0], [0.2, 0.2]])), [[2.5, 0], [3, 0.2]]
    )


@pytest.mark.parametrize(
    ("name", "settings", "bounds"),
    [
        ("Point", {"gamma": 0.9}, [-10, 0]),
        ("ZeroOne", {"gamma": 0.9}, [0, 10]),
        ("ZeroOne", {"gamma": 1}, [0, 12]),
        ("Point", {"gamma": 0.9, "return_min": -3, "return_max": 4}, [-3, 4]),
    ],
)
def test_the_return_clip_follows_rewards_or_settings(name, settings, bounds):
    # No real step comes within this threshold, so only relabelled ones show the best reward.
    agent = agent_for(lambda: gym.make(f"{name}-v0", threshold=1e-9), **settings)
    agent.cycle()
    assert agent.learner.bounds.tolist() == pytest.approx(bounds)


@pytest.mark.parametrize("name", ["EndsEarly", "EndsEarlyWithoutFlag", "EndsEarlyDense"])
def test_success_ends_for_the_new_goal_and_failure_stays_terminal(name):
    achieved, goal, _, terminal = relabelled(f"toys:{name}-v0", real_goal_share=0.5)
    failed = achieved[:, 0] > 0.9
    # A step that fails and succeeds at once is taken for a success.
    assert (terminal == at_goal(achieved, goal))[~failed].all()
    assert terminal[failed].mean() > 0.95
    assert min(terminal.sum(), (~terminal).sum(), (failed & ~at_goal(achieved, goal)).sum()) > 10


def test_time_limits_bootstrap_and_success_does_not_end_a_task_that_goes_on():
    assert not relabelled("toys:Point-v0")[3].any()
    achieved, _, _, terminal = relabelled("toys:EndsOnFailureOnly-v0")
    assert (terminal == (achieved[:, 0] > 0.9)).all()


@pytest.mark.parametrize(("name", "slow"), [("Collides", True), ("CollidesInBatches", False)])
def test_relabelled_rewards_keep_what_the_reward_reads_from_info(name, slow, capsys):
    achieved, goal, reward, _ = relabelled(f"toys:{name}-v0")
    assert (reward == at_goal(achieved, goal) - 1 - 5 * (achieved[:, 0] > 0.5)).all()
    assert set(reward) == {0, -1, -5, -6}
    assert ("row by row" in capsys.readouterr().err) == slow


def test_a_penalty_that_only_step_knows_is_kept_for_new_goals_and_across_a_resume(tmp_path, capsys):
    achieved, goal, reward, _ = relabelled("toys:Crashes-v0")
    assert (reward == at_goal(achieved, goal) - 1 - 5 * (achieved[:, 0] > 0.5)).all()
    assert set(reward) == {0, -1, -5, -6}
    assert capsys.readouterr().err.count("Relabelled steps keep that part") == 1
    train("toys:Crashes-v0", tmp_path / "whole", steps=960)
    train("toys:Crashes-v0", tmp_path / "cut", steps=480)
    her.train(her.Config(resume=tmp_path / "cut", steps=960))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_noise_on_the_achieved_goal_adds_nothing_to_relabelled_rewards(capsys):
    assert set(relabelled("toys:NoisySensor-v0")[2]) == {0, -1}
    assert capsys.readouterr().err.count("as with noise on achieved_goal") == 1


@pytest.mark.parametrize("name", ["Shaped", "WiderThreshold"])
def test_a_difference_that_follows_the_goal_is_refused_at_the_start_unless_overruled(name):
    with pytest.raises(her.InputError, match=r"disagree in a way that depends on the goal.*--trust-reward"):
        agent_for(f"toys:{name}-v0")
    achieved, goal, reward, _ = relabelled(f"toys:{name}-v0", cycles=3, trust_reward=True)
    assert (reward == at_goal(achieved, goal) - 1).all()


def test_an_asymmetric_reward_gets_its_goals_in_the_right_order():
    achieved, goal, reward, _ = relabelled("toys:Asymmetric-v0")
    assert (reward == (achieved >= goal).all(1) - 1).all()


@pytest.mark.parametrize("name", ["OneRowOnly", "WrongOnBatch"])
def test_a_reward_that_cannot_batch_is_called_row_by_row_with_one_note(name, capsys):
    achieved, goal, reward, _ = relabelled(f"toys:{name}-v0", cycles=3)
    assert (reward == at_goal(achieved, goal) - 1).all()
    assert capsys.readouterr().err.count("row by row, which is slow") == 1


def scaled_goals(env):
    return gym.wrappers.TransformObservation(env, lambda o: {k: 50 * v for k, v in o.items()}, None)


@pytest.mark.parametrize(
    ("wrap", "culprit"),
    [
        (lambda env: gym.wrappers.TransformReward(env, lambda r: 2 * r), "TransformReward"),
        (lambda env: gym.wrappers.TransformReward(env, lambda r: r + 10 * (r == 0)), "TransformReward"),
        (scaled_goals, "TransformObservation"),
    ],
)
def test_a_wrapper_that_breaks_compute_reward_is_refused(wrap, culprit, tmp_path):
    with pytest.raises(her.InputError, match=f"step and compute_reward disagree.*{culprit}"):
        train(lambda: wrap(gym.make("Point-v0", threshold=0.03)), tmp_path / "run", LEARNS)


@pytest.mark.parametrize("wrap", [scaled_goals, lambda env: gym.wrappers.TransformReward(env, lambda r: r or 10)])
def test_a_wrapper_that_shows_only_at_the_goal_is_refused_at_the_start(wrap):
    with pytest.raises(her.InputError, match=r"disagree.*Transform"):
        agent_for(lambda: wrap(her.make_env("FetchPush-v4")))


def test_a_wrapper_with_its_own_compute_reward_is_used():
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

        def compute_reward(self, *arguments):
            return 2 * self.unwrapped.compute_reward(*arguments)

    assert set(relabelled(lambda: Doubled(gym.make("Point-v0")), cycles=1)[2]) == {-2, 0}


def test_a_reward_that_copies_the_success_flag_is_refused():
    with pytest.raises(her.InputError, match=r"reads info\['is_success'\]"):
        agent_for("toys:ReadsSuccessFlag-v0")


def test_a_reward_that_ignores_its_goal_arguments_gets_a_warning(capsys):
    class FromInfo(toys.Point):
        def describe(self):
            return {"distance": np.linalg.norm(self.position - self.goal)}

        def compute_reward(self, achieved, goal, info):
            return -info["distance"]

    agent_for("toys:Asymmetric-v0")
    assert capsys.readouterr().err == ""
    agent_for(lambda: gym.wrappers.TimeLimit(FromInfo(), 5))
    assert "the same reward for every goal" in capsys.readouterr().err


def test_moving_goals_and_reused_arrays_are_stored_as_they_were():
    agent = agent_for("toys:MovingGoal-v0", episodes_per_cycle=1)
    (episode,) = explored(agent)
    agent.cycle()
    env, columns = her.make_env("MovingGoal-v0"), agent.columns
    seen = [np.concatenate([*env.reset(seed=episode.seed)[0].values()])]
    seen += [np.concatenate([*env.step(action)[0].values()]) for action in episode.actions]
    rows = next(agent.experience())["rows"]
    stored = rows[:, : columns.desired.stop]
    np.testing.assert_allclose(stored, seen, atol=1e-6)
    assert len(np.unique(rows[:, columns.desired], axis=0)) == 5


def test_without_a_flag_the_return_is_reported(tmp_path, capsys):
    run = train("toys:NoFlag-v0", tmp_path / "run", steps=100)
    result = her.evaluate(run.out, episodes=3)
    assert run.success_rate is read_metrics(run.out)[0]["success_rate"] is result["success_rate"] is None
    assert -12 <= result["mean_return"] < 0
    assert capsys.readouterr().err.count("no success rate") == 2
    with pytest.raises(her.InputError, match="stop_at_success needs a success flag"):
        train("toys:NoFlag-v0", tmp_path / "other", stop_at_success=0.9)


VECTOR = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"observation_space": toys.goal_space(spaces.Dict(kettle=VECTOR), VECTOR)},
            "no numbers under achieved_goal/kettle",
        ),
        ({"observation_space": toys.goal_space(VECTOR, spaces.Box(0, 1, (32, 32, 3), np.float32))}, "image.*uint8"),
        ({"observation_space": VECTOR}, "not a goal task.*Dict space"),
        ({"observation_space": spaces.Dict(observation=VECTOR)}, "lacks achieved_goal, desired_goal"),
        ({"observation_space": toys.goal_space(spaces.Box(-1, 1, (3,)))}, r"shape \(2,\).*declares \(3,\)"),
        ({"action_space": spaces.Discrete(3)}, "discrete.*ActionWrapper"),
        ({"action_space": spaces.Box(-np.inf, np.inf, (2,))}, "unbounded.*finite limits"),
        ({"step": lambda action: ({}, np.zeros(2), False, False, {})}, "step must return"),
        ({"has_wrapper_attr": lambda name: False}, "no compute_reward.*add that method"),
    ],
)
def test_an_unsuitable_task_is_refused_with_cause_and_remedy(changes, message, tmp_path):
    def make():
        env = toys.Point()
        vars(env).update(changes)
        return gym.wrappers.TimeLimit(env, 5)

    with pytest.raises(her.InputError, match=message):
        train(make, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_task_without_a_time_limit_needs_one(tmp_path):
    with pytest.raises(her.InputError, match=r"no time limit.*--max-episode-steps"):
        train(toys.Point, tmp_path)
    assert train(toys.Point, tmp_path, max_episode_steps=5, steps=20).steps == 20
    assert Task(toys.OneStep).horizon == 1


def test_a_longer_time_limit_replaces_the_registered_one():
    task = Task(Source("toys:Point-v0", max_episode_steps=30))
    assert len(task.random_episodes(1, task.horizon)[0]) == 30


def vector_of_points():
    return gym.vector.SyncVectorEnv([toys.Point] * 2)


@pytest.mark.parametrize("way", ["factory", "built", "entry_point", "vector_entry_point"])
def test_a_vector_environment_is_named(way, point_run, monkeypatch):
    source = vector_of_points() if way == "built" else vector_of_points
    if way.endswith("entry_point"):
        monkeypatch.setitem(gym.registry, "Many-v0", gym.envs.registration.EnvSpec("Many-v0", **{way: source}))
        source = "Many-v0"
    with pytest.raises(her.InputError, match=r"vector environment.*a single environment"):
        her.evaluate(point_run.out, source)


def test_a_factory_must_build_a_new_environment(tmp_path):
    env = gym.make("Point-v0")
    with pytest.raises(her.InputError, match="same environment twice"):
        train(lambda: env, tmp_path)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("FetchPush-v1", "mujoco-py. Use FetchPush-v4"),
        ("FetchPush-v3", "Use FetchPush-v4"),
        ("fetchpush", "Use FetchPush-v4"),
        ("fetch_pick_and_place", "Use FetchPickAndPlace-v4"),
        ("FetchPsuh-v4", r"Did you mean FetchPush-v4\?"),
        ("handrech", r"Did you mean HandReach-v3\?"),
        ("HandManipulateEgg-v0", "Use HandManipulateEgg-v1"),
        ("toys:point", "Use toys:Point-v0"),
        ("no_such_module:Point-v0", "Cannot import no_such_module"),
        ("tasks/arm.py:Arm-v0", "tasks.arm:Id"),
    ],
)
def test_a_wrong_id_names_the_one_to_use(typed, message):
    with pytest.raises(her.InputError, match=message):
        Task(typed)


@pytest.mark.parametrize(("fault", "source"), [("observation", "its observation"), ("reward", "its reward")])
def test_nan_from_the_task_stops_the_run_and_spares_its_files(fault, source, tmp_path):
    with pytest.raises(her.HerError, match=f"NaN or infinity in {source}, at step 1 of the episode with seed"):
        train("toys:Faulty-v0", tmp_path, env_kwargs={"fault": fault, "episode": 15})
    for policy in (her.load_policy(tmp_path), her.load_policy(tmp_path / "checkpoint")):
        assert all(np.isfinite(weight).all() for weight, _ in policy.layers)


def test_a_diverging_loss_stops_the_run_before_anything_is_saved(tmp_path):
    with pytest.raises(her.HerError, match=r"diverged: NaN or infinity in critic_loss.*learning_rate"):
        train("toys:Point-v0", tmp_path, learning_rate=1e30)
    assert not (tmp_path / "policy.safetensors").exists()
