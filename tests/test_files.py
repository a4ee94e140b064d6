"""The run folder and the files in it."""

import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
from helpers import TESTS, run, saved_episodes, train

import her
from her.formats import storage
from her.policies.policy import FORMAT_VERSION as POLICY_VERSION
from her.run.folder import RunFolder
from her.tracking.metrics_reader import read_metrics


def observations(count):
    rows = np.random.default_rng(0).uniform(-1, 1, (3, count, 2))
    return dict(zip(("observation", "achieved_goal", "desired_goal"), rows, strict=True))


def test_the_folder_holds_metrics_events_and_the_best_policy(point_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rows = read_metrics(point_run.out)
    assert rows == point_run.metrics
    assert [(row["steps"], row["updates"]) for row in rows] == [(480, 100), (960, 200)]
    assert {"seconds", "success_rate", "mean_return", "critic_loss", "actor_loss", "mean_q"} <= rows[0].keys()
    events = EventAccumulator(str(point_run.out)).Reload().Scalars("mean_return")
    assert [(e.step, e.value) for e in events] == [(r["steps"], pytest.approx(r["mean_return"])) for r in rows]
    best = max(rows, key=lambda row: (row["success_rate"], row["mean_return"], row["steps"]))
    assert her.load_policy(point_run.out).origin["steps"] == best["steps"]
    assert her.load_policy(point_run.out / "checkpoint").origin["steps"] == 960


def test_a_worse_evaluation_does_not_replace_the_best_policy(point_run, tmp_path):
    folder = shutil.copytree(point_run.out, tmp_path / "run")
    best = her.load_policy(folder)
    dataclasses.replace(best, origin=best.origin | {"score": [1, 0]}).save(folder / "policy.safetensors")
    her.train(her.Config(resume=folder, steps=1000))
    assert her.load_policy(folder).origin["score"] == [1, 0]


def test_a_new_process_gets_the_same_actions_without_torch_mujoco_or_mpi(point_run):
    script = """
import json, sys
sys.modules.update(torch=None, mujoco=None, mpi4py=None, gymnasium=None)
import her
print(json.dumps(her.load_policy(sys.argv[1]).act(json.loads(sys.argv[2])).tolist()))
"""
    batch = observations(5)
    text = json.dumps({key: rows.tolist() for key, rows in batch.items()})
    printed = run(point_run.out / "checkpoint", text, program=("-c", script)).stdout
    assert json.loads(printed) == point_run.policy.act(batch).tolist()


def test_act_takes_one_observation_or_a_batch_and_changes_nothing(point_run):
    batch, policy = observations(4), point_run.policy
    together = policy.act(batch)
    singly = [policy.act({key: rows[index] for key, rows in batch.items()}) for index in range(4)]
    assert (together.shape, singly[0].shape, together.dtype) == ((4, 2), (2,), np.float32)
    np.testing.assert_allclose(singly, together, atol=1e-6)
    np.testing.assert_equal((batch, policy.act(batch)), (observations(4), together))
    for bad, message in [
        (np.zeros(2), "takes a dict"),
        (batch | {"desired_goal": np.zeros((4, 3))}, r"shape \(4, 2\), not \(4, 3\)"),
        (batch | {"observation": np.full((4, 2), np.nan)}, "NaN"),
    ]:
        with pytest.raises(her.InputError, match=message):
            policy.act(bad)


def test_evaluation_leaves_training_alone(point_run, tmp_path):
    from helpers import assert_same_run

    train("toys:Point-v0", tmp_path, steps=960, eval_every=48, eval_episodes=3)
    assert_same_run(point_run.out, tmp_path, metrics=False)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_damaged_foreign_and_newer_policies_are_refused(point_run, tmp_path):
    good, file = (point_run.out / "policy.safetensors").read_bytes(), tmp_path / "bad.safetensors"
    state = storage.read_state(point_run.out / "policy.safetensors", "policy", POLICY_VERSION)
    for write, message in [
        (lambda: None, "no policy file"),
        (lambda: file.write_bytes(b""), "truncated"),
        (lambda: file.write_bytes(good[:-9]), "truncated"),
        (lambda: file.write_bytes(good[:-1] + bytes([good[-1] ^ 1])), "checksum"),
        (lambda: file.write_bytes(pickle.dumps(Trap(tmp_path / "ran"))), "not a her policy"),
        (lambda: safetensors.numpy.save_file({"w": np.zeros(3)}, file), "not a her policy"),
        (lambda: storage.write_state(file, "policy", POLICY_VERSION + 1, state), "newer release.*upgrade her"),
        (
            lambda: storage.write_state(file, "policy", POLICY_VERSION, state | {"mean": np.zeros(99)}),
            "don't fit together",
        ),
    ]:
        write()
        with pytest.raises(her.InputError, match=message):
            her.load_policy(file)
    assert not (tmp_path / "ran").exists()


def test_a_policy_file_alone_cannot_have_a_module_imported(point_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "payload.py").write_text("open('ran', 'w').close()")
    dataclasses.replace(point_run.policy, origin={"env": "payload:Point-v0"}).save(tmp_path / "p.safetensors")
    with pytest.raises(her.InputError, match="--env payload:Point-v0"):
        her.evaluate("p.safetensors")
    assert not (tmp_path / "ran").exists()


def test_a_policy_for_another_task_is_refused(point_run):
    with pytest.raises(her.InputError, match=r"observation \(2,\) against \(10,\).*trained on toys:Point-v0"):
        her.evaluate(point_run.out, "FetchReach-v4")
    with pytest.raises(her.InputError, match="action bounds"):
        her.evaluate(point_run.out, "toys:LopsidedActions-v0")


def test_other_versions_give_a_warning_with_both(point_run, tmp_path, capsys):
    origin = {"env": "toys:Point-v7", "versions": {"mujoco": "3.1.4", "gymnasium-robotics": "1.0.1"}}
    dataclasses.replace(point_run.policy, origin=origin).save(tmp_path / "policy.safetensors")
    her.evaluate(tmp_path, "toys:Point-v0", episodes=1)
    warnings, installed = capsys.readouterr().err, storage.package_versions()
    assert f"mujoco 3.1.4, but {installed['mujoco']}" in warnings
    assert f"gymnasium-robotics 1.0.1, but {installed['gymnasium-robotics']}" in warnings
    assert "toys:Point-v7 and now runs on toys:Point-v0" in warnings


def test_a_run_never_takes_a_folder_that_holds_anything(point_run, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    before = {file: file.read_bytes() for file in point_run.out.rglob("*") if file.is_file()}
    for out, message in [(point_run.out, "already holds a run.*--resume"), (tmp_path, "not empty")]:
        with pytest.raises(her.InputError, match=message):
            train("toys:Point-v0", out)
    with pytest.raises(her.InputError, match=r"Cannot use .*thesis\.tex"):
        train("toys:Point-v0", tmp_path / "thesis.tex")
    assert before == {file: file.read_bytes() for file in point_run.out.rglob("*") if file.is_file()}
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_folder_in_use_is_refused_even_while_it_is_empty(tmp_path):
    first = RunFolder.create(tmp_path, "task")
    with pytest.raises(her.InputError, match="Another run is using"):
        train("toys:Point-v0", tmp_path)
    first.release()
    assert train("toys:Point-v0", tmp_path, steps=1).steps == 12


def test_runs_without_out_get_new_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [str(train("toys:Point-v0", None, steps=1).out) for _ in range(2)]
    assert folders == ["runs/toys_Point-v0-1", "runs/toys_Point-v0-2"]


def test_a_version_1_run_still_opens_whole(tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/run-v1", tmp_path / "run")
    expected = json.loads((TESTS / "fixtures/run-v1.json").read_text())
    np.testing.assert_allclose(her.load_policy(folder).act(observations(3)), expected["actions"], atol=1e-6)
    rows, episodes = read_metrics(folder), saved_episodes(folder)
    assert [row["steps"] for row in rows] == [48, 96]
    assert len(episodes) == 8
    resumed = her.train(her.Config(resume=folder, steps=144))
    assert resumed.metrics[:2] == rows
    assert set(episodes) < set(saved_episodes(folder))
    assert resumed.metrics[2]["critic_loss"] == pytest.approx(expected["next_critic_loss"], rel=1e-3)


@pytest.mark.parametrize("name", ["camera", "adaptive", "cube", "rod"])
def test_a_stored_policy_of_a_newer_kind_acts_the_same(name):
    expected = json.loads((TESTS / f"fixtures/policies-v2/{name}.json").read_text())
    policy = her.load_policy(TESTS / f"fixtures/policies-v2/{name}.safetensors")
    policy.reset()
    actions = [policy.act(seen) for seen in expected["observations"]]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
