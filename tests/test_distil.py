"""One adaptive policy from runs under different physics."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import CASES, LEARNS, assert_same_run, flags, run, train, train_until

import her
from her.cli import main
from her.policies.adaptive_policy import lstm

STUDENT = {"hidden_size": 64, "hidden_layers": 2, "window": 2, "batch_size": 64, "learning_rate": 3e-3, "device": "cpu"}
BRIEF = STUDENT | {"first_updates": 3, "cycle_steps": 24, "update_every": 8, "eval_episodes": 2, "stored_steps": 60}


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teachers")
    wirings = {"plain": [], "reversed": ["wrappers:Reversed"]}
    return [str(train("toys:Point-v0", folder / name, LEARNS, wrapper=own).out) for name, own in wirings.items()]


def distil(teachers, out, base=BRIEF, **settings):
    return train(None, out, base, algo="distil", teachers=list(map(str, teachers)), **settings)


def assert_exports(folder, env, tmp_path):
    assert main(["export", str(folder), "--out", str(tmp_path / "a.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    policy = her.load_policy(folder)
    policy.reset()
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    seen = env.reset(seed=0)[0]
    for _ in range(5):
        parts = seen if isinstance(seen, dict) else {"observation": seen}
        action, memory = session.run(
            None, {key: np.float32([part]) for key, part in parts.items()} | {"memory": memory}
        )
        own = policy.act(seen)
        np.testing.assert_allclose(action[0], own, atol=1e-4)
        seen = env.step(own)[0]


@pytest.mark.learns
def test_the_student_masters_both_wirings_only_with_memory(teachers, tmp_path):
    # The last thing that it learns is to tell the wirings apart from the tiny moves that it makes at its goal.
    settings = STUDENT | {"steps": 4000, "first_updates": 300, "eval_episodes": 60}
    assert main(["distil", *teachers, "--out", str(tmp_path / "student"), *flags(settings)]) == 0
    for wrapper in ([], ["wrappers:Reversed"]):
        assert her.evaluate(tmp_path / "student", episodes=100, wrapper=wrapper)["success_rate"] >= 0.85
    assert_exports(tmp_path / "student", her.make_env("toys:Point-v0"), tmp_path)
    assert len(her.render(tmp_path / "student", tmp_path / "a.gif", episodes=1).success) == 1

    row = distil(teachers, tmp_path / "forgetful", settings, window=0).metrics[-1]
    assert row["success_rate"] == pytest.approx((row["success_rate/1"] + row["success_rate/2"]) / 2)
    assert row["success_rate"] < 0.7
    assert_exports(tmp_path / "forgetful", her.make_env("toys:Point-v0"), tmp_path)


def test_it_resumes_exactly(teachers, tmp_path):
    distil(teachers, tmp_path / "whole", steps=96, eval_every=48)
    train_until(48, None, tmp_path / "halves", BRIEF, algo="distil", teachers=teachers, steps=96, eval_every=48)
    her.train(her.Config(resume=tmp_path / "halves"))
    assert_same_run(tmp_path / "whole", tmp_path / "halves")


def test_a_teacher_that_has_changed_stops_a_resume(point_run, tmp_path):
    changed = shutil.copytree(point_run.out, tmp_path / "changed")
    student = distil([point_run.out, changed], tmp_path / "student", steps=24)
    her.train(her.Config(resume=changed, steps=1008))
    with pytest.raises(her.InputError, match=r"teacher .*changed has changed"):
        her.train(her.Config(resume=student.out, steps=48))


@pytest.mark.slow
@pytest.mark.parametrize("learners", ["all", "1"])
def test_two_ranks_resume_exactly(learners, teachers, tmp_path):
    options = [*teachers, *flags(BRIEF, eval_every=96, learners=learners)]
    run("distil", *options, "--out", tmp_path / "whole", "--steps=192", ranks=2)
    run("distil", *options, "--out", tmp_path / "halves", "--steps=96", ranks=2)
    run("train", "--resume", tmp_path / "halves", "--steps=192", ranks=2)
    assert_same_run(tmp_path / "whole", tmp_path / "halves")


@pytest.mark.parametrize(("case", "physics"), [("ddpg", [{"g": 10.0}, {"g": 3.0}]), ("dqn-hindsight", [{}, {}])])
def test_the_baselines_with_replay_teach_too(case, physics, tmp_path):
    env, settings = CASES[case]
    runs = [train(env, tmp_path / str(n), settings, steps=80, env_kwargs=own).out for n, own in enumerate(physics)]
    student = distil(runs, tmp_path / "student", steps=50, window=1)
    assert student.metrics[-1]["updates"] > 3
    assert_exports(student.out, her.make_env(env), tmp_path)


def test_the_lstm_is_torchs():
    torch.manual_seed(0)
    reference = torch.nn.LSTM(3, 4, batch_first=True)
    window = torch.randn(2, 5, 3)
    order = np.arange(16).reshape(4, 4)[[0, 3, 1, 2]].ravel()  # torch has input, forget, cell, output
    input_weight, state_weight, input_bias, state_bias = (one.detach().numpy()[order] for one in reference.parameters())
    ours = lstm(np, [(input_weight.T, input_bias), (state_weight.T, state_bias)], window.numpy())
    np.testing.assert_allclose(ours, reference(window)[0][:, -1].detach(), atol=1e-6)


def test_runs_that_cannot_teach_are_refused_by_name(teachers, tmp_path):
    wider = train("toys:Point-v0", tmp_path / "wider", steps=48, env_kwargs={"size": 3}).out
    ppo = train(*[CASES["ppo"][0], tmp_path / "ppo", CASES["ppo"][1]], steps=40).out
    stripped = shutil.copytree(teachers[0], tmp_path / "stripped", ignore=shutil.ignore_patterns("replay-*"))
    for runs, message in [
        ([teachers[0], wider], r"wider has other spaces than .*plain: observation \(3,\) against \(2,\)"),
        ([teachers[0], ppo], "ppo is a run of ppo, which keeps no replay"),
        ([teachers[0], stripped], "stripped has no replay"),
        ([teachers[0], stripped / "policy.safetensors"], "policy.safetensors is no run folder"),
        (teachers[:1], "two or more finished runs"),
    ]:
        with pytest.raises(her.InputError, match=message):
            distil(runs, tmp_path / "student")
        assert not (tmp_path / "student").exists()
