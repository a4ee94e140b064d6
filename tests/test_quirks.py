"""Tasks as users have them."""

import json
import shutil
import signal

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import quirks
import toys
from gymnasium import spaces
from helpers import LEARNS, TESTS, agent_for, finish, flags, run, saved_state, start, train
from hypothesis import given
from hypothesis import strategies as st

import her
from her.cli import main
from her.envs.spaces import observation_spec_for
from her.policies.entries import unflattened
from her.policies.observations import ObservationSpec

NAMES = ["OneBody", "Exclusive", "Polarity", "NestedGoals", "GoalsOnly", "ThreeFrames", "InTorch", "Tiny"]


@pytest.mark.learns
@pytest.mark.parametrize("name", [*NAMES, "ReadsInfoRarely"])
def test_learns_and_its_saved_policy_does_too(name, tmp_path, capsys):
    steps = 5000 if name == "Polarity" else 2400
    assert train(f"quirks:{name}-v0", tmp_path, LEARNS, steps=steps).success_rate >= 0.85
    said = capsys.readouterr().err
    assert ("runs as one instance" in said) == (name in ("OneBody", "Exclusive"))
    assert ("ignores these entries of the observation: mission." in said) == (name == "Polarity")
    assert "warning" not in said
    assert her.evaluate(tmp_path, episodes=20)["success_rate"] >= 0.8


@pytest.mark.learns
def test_discrete_goals_are_categories(tmp_path):
    settings = {"algo": "dqn", "hidden_size": 64, "eval_every": 10**6, "warm_up": 200, "epsilon_steps": 2000}
    assert train("quirks:Rooms-v0", tmp_path, settings, steps=5000, gamma=0.8).success_rate >= 0.95


def test_one_instance_serves_rendering_too_and_copies_sets_the_number(tmp_path):
    train("quirks:Exclusive-v0", tmp_path / "run", steps=48)
    assert len(her.render(tmp_path / "run", tmp_path / "a.gif", episodes=2).success) == 2
    made = []
    train(lambda: made.append(1) or gym.make("Point-v0"), tmp_path / "three", steps=96, copies=3)
    assert len(made) == 3


@pytest.mark.parametrize("name", ["Polarity", "NestedGoals", "ThreeFrames"])
def test_nested_entries_export_as_inputs_of_their_own(name, tmp_path):
    policy = train(f"quirks:{name}-v0", tmp_path / "run", steps=96).policy
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "a.onnx")]) == 0
    session, seen, inputs = (
        onnxruntime.InferenceSession(tmp_path / "a.onnx"),
        gym.make(f"{name}-v0").reset(seed=0)[0],
        {},
    )
    for port in session.get_inputs():
        value = seen
        for key in port.name.split("/"):
            value = value[int(key) if key.isdecimal() else key]
        inputs[port.name] = np.array([value], np.float32)
    np.testing.assert_allclose(session.run(None, inputs)[0][0], policy.act(seen), atol=1e-5)


def test_a_stored_run_that_left_out_inputs_goes_on_without_them(tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/runs-v2/fewer-inputs", tmp_path / "old")
    expected = json.loads((folder / "expected.json").read_text())
    assert her.evaluate(folder, episodes=2)["mean_return"] == expected["mean_return"]
    resumed = her.train(her.Config(resume=folder, steps=192))
    started = train("quirks:Polarity-v0", tmp_path / "new", steps=96, hidden_size=8, init_from=folder)
    assert len(resumed.policy.mean) == len(started.policy.mean) == 6
    with pytest.raises(her.InputError, match=r"all_inputs. It has been removed.*in a wrapper"):
        her.Config(config=TESTS / "fixtures/runs-v2/fewer-inputs/config.toml")


leaves = st.sampled_from(
    [
        spaces.Box(-1, 1, (2, 3)),
        spaces.Box(-1, 1, ()),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 4]),
        spaces.MultiBinary(2),
    ]
)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)


@given(nested, nested, st.integers(0, 100))
def test_any_nested_space_flattens_whole_and_its_goals_come_back(goal, more, seed):
    space = spaces.Dict(dict(toys.goal_space(goal)) | {"more": more}, seed=seed)
    spec = ObservationSpec.from_state(
        json.loads(json.dumps({"observation_spec": vars(observation_spec_for(space, "task"))}))
    )
    seen = space.sample()
    parts, _ = spec.checked(seen, "task")
    expected = [spaces.flatten(space[key], seen[key]) for key in ("observation", "more")]
    np.testing.assert_allclose(parts["observation"].ravel(), np.concatenate(expected))
    if entries := spec.sources.get("desired_goal"):
        np.testing.assert_equal(unflattened(entries, parts["desired_goal"][0]), seen["desired_goal"])


@pytest.mark.parametrize("name", ["OldReset", "OldStep"])
def test_old_gym_is_named_with_its_adapter(name, tmp_path, capsys):
    assert main(["train", *flags(env=f"quirks:{name}-v0", out=tmp_path)]) == 2
    assert "old Gym API" in (said := capsys.readouterr().err)
    assert "shimmy" in said


def test_a_reset_that_ignores_its_seed_gives_independent_episodes_or_a_warning(tmp_path, capsys):
    agent = agent_for("quirks:DropsSeed-v0")
    starts = {tuple(episode.observations["observation"][0]) for episode in agent.explore(np.random.default_rng(0))}
    assert len(starts) == 4
    train("quirks:PrivateGenerator-v0", tmp_path, steps=12)
    assert "reset ignores its seed" in capsys.readouterr().err


@pytest.mark.learns
def test_a_goal_that_switches_on_success_gets_a_note(tmp_path, capsys):
    train("quirks:NewGoalAtOnce-v0", tmp_path, LEARNS, steps=2400)
    assert capsys.readouterr().err.count("sets a new goal") == 1


@pytest.mark.parametrize(("how", "words"), [("exit", "called sys.exit"), ("pipe", "lost a connection")])
def test_a_task_that_exits_or_loses_its_pipe_is_a_failure(how, words, tmp_path, capsys):
    assert main(["train", *flags(env="quirks:Misbehaves-v0", out=tmp_path), "--env-kwargs", f"how={how}"]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_task_that_hangs_is_located_and_ends_on_the_signal(ranks, tmp_path):
    job = start("train", *flags(env="quirks:Misbehaves-v0", out=tmp_path), "--env-kwargs", "how=hang", ranks=ranks)
    while "HANGING" not in (line := job.stderr.readline()):
        assert line
    job.send_signal(signal.SIGTERM)
    said = finish(job, 143 if ranks == 1 else None, timeout=60).stderr
    assert "has been stuck in the task" in said
    assert "time.sleep(1000)" in said
    assert saved_state(tmp_path)["steps"] == 480


def test_standard_output_holds_the_result_alone(point_run):
    job = run(
        "eval", point_run.out, "--env=quirks:Misbehaves-v0", "--env-kwargs", "how=print", "--episodes=2", "--json"
    )
    assert json.loads(job.stdout)["episodes"] == 2
    assert "chatter from C" in job.stderr


@pytest.mark.parametrize("simulator", ["auto", "stock"])
def test_an_unstable_episode_is_dropped_and_counted(simulator, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    agent = agent_for("FetchReach-v4", simulator=simulator)
    envs, step = agent.task.envs, agent.task.envs.step

    def shaken(actions, copies):
        data = envs._copies[1] if simulator == "auto" else envs.instances[1].unwrapped.data
        data.qvel[:] = 1e20
        envs.step = step
        return step(actions, copies)

    envs.step = shaken
    agent.cycle()
    agent.cycle()
    assert (agent.steps, agent.batches.store.steps, agent.losses["unstable_episodes"]) == (400, 350, 1)


def test_an_id_without_its_module_suggests_that_form():
    with pytest.raises(her.InputError, match="write module:Id") as caught:
        her.make_env("PandaReach-v3")
    assert "Did you mean" not in str(caught.value)


def test_evaluate_takes_objects_and_leaves_the_environment_open(point_run):
    expected = her.evaluate(point_run.out, episodes=3)["per_episode"]
    env = gym.make("Exclusive-v0")
    assert her.evaluate(her.load_policy(point_run.out), env, episodes=3)["per_episode"] == expected
    assert quirks.Exclusive.open
    env.close()
    assert her.evaluate(point_run.policy, episodes=3)["episodes"] == 3
    with pytest.raises(her.InputError, match="must be a path"):
        her.evaluate(3)
