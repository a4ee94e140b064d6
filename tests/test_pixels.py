"""Hindsight on images: users' own, and the robots' camera."""

import dataclasses
import functools
import tracemalloc

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TINY, assert_same_run, flags, run, train, train_until

import her
from her.agents.hindsight.updates import Updates
from her.agents.hindsight.vision import shifted
from her.cli import main
from her.envs.source import Source
from her.envs.task import Task
from her.goals.point import Reading
from her.replay.chunks import chunks, unpack
from her.replay.hindsight import Hindsight
from her.replay.rows import Columns
from her.replay.store import ReplayBuffer
from her.replay.view import final

QUICK = TINY | {"batch_size": 16, "updates_per_cycle": 4, "episodes_per_cycle": 2, "eval_episodes": 1}
CAMERA = {"camera": 32, "max_episode_steps": 6}
CASES = {
    "beside": ("pictured:Beside-v0", {}),
    "alone": ("pictured:Alone-v0", {"algo": "sac"}),
    "two cameras": ("pictured:TwoCameras-v0", {"algo": "td3", "whiten": True}),
    "image goals": ("her/Spotlight-v0", {"max_episode_steps": 12}),
    "camera": ("FetchPush-v4", CAMERA | {"probe": False, "effector": "0.."}),
}


def exported_action(file, observation):
    session = onnxruntime.InferenceSession(file)
    names = [one.name for one in session.get_inputs()]
    inputs = {name: np.float32([functools.reduce(dict.get, name.split("/"), observation)]) for name in names}
    return names, session.run(["action"], inputs)[0][0]


def spotlight_store(episodes, capacity):
    task = Task("her/Spotlight-v0", images=True)
    columns = Columns(0, 1, 2, list(task.observation_spec.images))
    played = task.random_episodes(episodes, 20)
    store = ReplayBuffer(columns, capacity, 20, torch.device("cpu"))
    store.add([columns.pack(episode) for episode in played])
    return task, store, played


@pytest.mark.parametrize("case", CASES)
def test_it_resumes_exactly_renders_exports_and_warm_starts(case, tmp_path):
    env, settings = CASES[case]
    settings = QUICK | settings | {"steps": 96, "eval_every": 48, "replay_size": 60}
    whole = train(env, tmp_path / "whole", settings)
    train_until(48, env, tmp_path / "halves", settings)
    her.train(her.Config(resume=tmp_path / "halves"))
    assert_same_run(whole.out, tmp_path / "halves")
    assert len(her.render(whole.out, tmp_path / "a.gif", episodes=1, size=32).success) == 1

    policy = her.load_policy(whole.out / "checkpoint")
    seen = her.make_env(env, **{"camera": 32} if "camera" in settings else {}).reset(seed=0)[0]
    assert main(["export", str(whole.out / "checkpoint"), "--out", str(tmp_path / "a.onnx")]) == 0
    np.testing.assert_allclose(exported_action(tmp_path / "a.onnx", seen)[1], policy.act(seen), atol=1e-5)
    for encoder in policy.encoders:  # each one counts
        blinded = [
            dataclasses.replace(one, head=[(0 * w, 0 * b) for w, b in one.head]) if one is encoder else one
            for one in policy.encoders
        ]
        assert np.abs(dataclasses.replace(policy, encoders=blinded).act(seen) - policy.act(seen)).max() > 1e-4

    second = train(env, tmp_path / "second", settings, steps=1, init_from=whole.out / "checkpoint", learning_rate=1e-12)
    np.testing.assert_allclose(second.policy.act(seen), policy.act(seen), atol=0.01)


@pytest.mark.parametrize("case", ["two cameras", "image goals", "camera"])
def test_the_policy_computes_what_the_learner_trains(case, tmp_path, monkeypatch):
    env, settings = CASES[case]
    trained = []
    learn = Updates.learn
    monkeypatch.setattr(Updates, "learn", lambda self, *given: trained.append(self) or learn(self, *given))
    policy = train(env, tmp_path, QUICK | settings, steps=48, average_share=0, image_shift=0).policy
    updates = trained[-1]
    task = Task(Source(env, camera=settings.get("camera")), images=True)
    seen = {key: rows[:1].repeat(16, 0) for key, rows in task.random_episodes(1, 1)[0].observations.items()}
    vectors = (task.observation_spec.encoded(key, seen[key]) for key in list(seen)[:3])
    features = policy.inputs.compute(np, Reading(*vectors))
    inputs = policy.inputs.normalise_(np, features, policy.mean, policy.std, policy.whitening)
    rows = torch.zeros_like(updates.batch)
    rows[:, : inputs.shape[1]] = torch.from_numpy(inputs)
    updates.images._read = lambda numbers: seen
    updates.images.load(torch.zeros(1, 2), np.random.default_rng(0))
    with torch.no_grad():
        actions = updates.learner.actor(updates._named(rows, None).inputs).tanh()
    np.testing.assert_allclose(policy.choose(seen), actions, atol=1e-5)


def test_a_camera_policy_gets_neither_the_object_nor_the_marker(tmp_path, capsys):
    finished = train("FetchPush-v4", tmp_path, QUICK | CAMERA, steps=12)
    assert "the preset's mirror is off, since the actor sees through a camera" in capsys.readouterr().err
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "a.onnx")]) == 0
    env = her.make_env("FetchPush-v4", camera=32)
    seen = env.reset(seed=0)[0]
    allowed = {key: seen[key] for key in ("readings", "image", "desired_goal")}
    names, action = exported_action(tmp_path / "a.onnx", allowed)
    assert set(names) == allowed.keys()
    np.testing.assert_allclose(finished.policy.act(allowed), action, atol=1e-5)
    other = env.reset(seed=1)[0]  # the block is elsewhere, and the arm is not
    np.testing.assert_allclose(other["readings"], seen["readings"], atol=1e-6)
    assert (other["image"] != seen["image"]).any()


@pytest.mark.parametrize("name", ["FetchReach-v4", "HandReach-v3", "HandManipulateBlock_BooleanTouchSensors-v1"])
def test_the_picture_does_not_show_the_goal(name):
    env = her.make_env(name, camera=32)
    seen = env.reset(seed=0)[0]
    pictures = []
    for shift in (0, 0.03):
        env.unwrapped.goal = seen["achieved_goal"] + shift
        env.unwrapped._render_callback()  # moves the marker
        pictures.append(env.observation(seen)["image"])
    np.testing.assert_array_equal(*pictures)
    assert pictures[0].std() > 10
    assert not np.isin(seen["achieved_goal"][:3], seen["readings"]).any()


def test_replay_keeps_frames_with_their_steps_through_wrapping_and_saving():
    _, store, played = spotlight_store(episodes=5, capacity=50)
    again = ReplayBuffer(store.columns, 50, 20, torch.device("cpu"))
    again.add([episode for chunk in chunks(store) for episode in unpack(chunk)])
    for own in (store, again):
        rows = own.read(own.at(np.arange(own.steps)).row).numpy()
        for key, column in own.columns.images.items():
            expected = np.concatenate([episode.observations[key][:-1] for episode in played[-3:]])
            np.testing.assert_array_equal(own.images(rows[:, column], (24, 24)), expected)


def test_an_image_goal_is_scored_on_the_frames_themselves():
    task, store, played = spotlight_store(episodes=1, capacity=20)

    def reward(achieved, goal, infos):
        return torch.from_numpy(task.env.unwrapped.compute_reward(achieved.numpy(), goal.numpy(), {})), None

    reward.reads_info = False
    hindsight = Hindsight(reward, final, k=1e9, real_goal_share=0, goal_image=(24, 24))
    steps = hindsight.relabel(store, store.at(np.arange(store.steps)), np.random.default_rng(0))
    reached = played[0].observations["achieved_goal"]
    assert steps.reward.tolist() == task.env.unwrapped.compute_reward(reached[1:], reached[-1], {}).tolist()
    assert set(steps.reward.tolist()) == {-1, 0}


def test_replay_holds_each_frame_once():
    _, store, played = spotlight_store(episodes=20, capacity=20)
    tracemalloc.start()
    kept = ReplayBuffer(store.columns, 400, 20, torch.device("cpu"))
    kept.add([store.columns.pack(episode) for episode in played])
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # A step shows one picture under two keys, and an episode has one goal.
    assert used < 1.25 * 20 * 22 * 24 * 24


def test_a_shift_moves_each_image_whole_and_repeats_its_edge():
    images = np.arange(9, dtype=np.uint8).reshape(1, 1, 3, 3).repeat(200, 0).repeat(2, 1)
    moved = shifted(images, 1, np.random.default_rng(0))
    assert (moved[:, 0] == moved[:, 1]).all()
    found = {tuple(image[0].ravel()) for image in moved}
    assert len(found) == 9
    assert {(0, 0, 1, 0, 0, 1, 3, 3, 4), tuple(range(9))} < found


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("toys:Point-v0", {"camera": 32}, "camera is for the Fetch and Hand tasks"),
        ("FetchReach-v4", {"camera": 32, "whiten": True}, "whiten = True cannot work"),
        ("her/Spotlight-v0", {"goal_noise": 0.1}, "goal_noise = 0.1 cannot work"),
        ("her/Spotlight-v0", {"replay_size": 10**8}, "replay_size must be at most"),
        ("pictured:Scaled-v0", {}, "no bytes"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        train(env, tmp_path / "run", QUICK | settings, steps=20)
    assert not (tmp_path / "run").exists()


def test_an_image_that_was_scaled_gets_no_action(tmp_path):
    policy = train("pictured:Beside-v0", tmp_path, QUICK, steps=24).policy
    seen = her.make_env("pictured:Beside-v0").reset(seed=0)[0]
    with pytest.raises(her.InputError, match="Do not scale it"):
        policy.act(seen | {"pixels": seen["pixels"] / 256})


@pytest.mark.learns
@pytest.mark.slow
def test_two_ranks_learn_spotlight_and_resume_exactly(tmp_path):
    options = flags({}, env="her/Spotlight-v0", eval_every=3000, eval_episodes=20, device="cpu")
    run("train", *options, "--out", tmp_path / "whole", "--steps=6400", ranks=2)
    assert her.evaluate(tmp_path / "whole", episodes=50)["success_rate"] >= 0.9
    options = flags(QUICK, env="her/Spotlight-v0", eval_every=160)
    run("train", *options, "--out", tmp_path / "a", "--steps=320", ranks=2)
    run("train", *options, "--out", tmp_path / "b", "--steps=160", ranks=2)
    run("train", "--resume", tmp_path / "b", "--steps=320", ranks=2)
    assert_same_run(tmp_path / "a", tmp_path / "b")
