"""Users' networks, samplers, strategies, explorers, algorithms and callbacks."""

import re
import shutil

import ideas
import numpy as np
import onnxruntime
import pytest
import toys
from helpers import LEARNS, ROOT, TESTS, agent_for, assert_same_run, flags, run, saved_state, train

import her
from her.algos.ddpg_her import DdpgHer
from her.cli import main

EXAMPLES = ROOT / "docs/examples"


@pytest.mark.learns
@pytest.mark.slow
def test_every_example_learns_on_two_ranks_and_resumes_exactly(tmp_path):
    said = run(tmp_path, "examples", ranks=2, program=[TESTS / "on_ranks.py"], cwd=EXAMPLES).stderr
    assert "passed examples" in said


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.stem)
def test_an_example_is_short_and_uses_only_public_names(file):
    text = file.read_text()
    assert len(text.splitlines()) < 80
    assert set(re.findall(r"\bher\.(\w+)", text)) <= set(her.__all__)
    assert not re.search(r"(?<!self)(?<!self\.env)\._[a-z]|from her", text)


@pytest.mark.learns
def test_optuna_prunes_through_the_callback(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import tune

    study = tune.tune(tmp_path, 6, **LEARNS | {"env": "toys:Point-v0", "steps": 960, "eval_every": 480})
    pruned = [trial for trial in study.trials if trial.state.name == "PRUNED"]
    assert 0 < len(pruned) < 6
    assert min(saved_state(tmp_path / str(trial.number))["steps"] for trial in pruned) == 480


@pytest.mark.learns
def test_the_users_critic_is_the_one_in_use(tmp_path):
    assert train("toys:Point-v0", tmp_path / "sees", LEARNS, steps=2400, critic=ideas.Critic).success_rate >= 0.8
    assert train("toys:Point-v0", tmp_path / "blind", LEARNS, steps=2400, critic=ideas.BlindCritic).success_rate <= 0.2


@pytest.mark.parametrize("algo", ["ddpg-her", "tqc"])
def test_networks_are_seeded_and_resume_with_their_buffers(algo, tmp_path):
    parts = {"algo": algo, "critic": "ideas:Critic", "critic_kwargs": {"width": 8}, "actor": "ideas:Actor"}
    train("toys:Point-v0", tmp_path / "whole", steps=960, **parts)
    train("toys:Point-v0", tmp_path / "cut", steps=480, **parts)
    assert main(["train", "--resume", str(tmp_path / "cut"), "--steps", "960"]) == 0
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    state = saved_state(tmp_path / "cut")
    assert state["online.0.0.norm.running_mean"].any()
    np.testing.assert_equal(state["target.0.0.norm.running_mean"], state["online.0.0.norm.running_mean"])
    assert state["weights"][0] == 1  # the frozen parameter


@pytest.mark.learns
def test_a_custom_actor_evaluates_renders_exports_and_warm_starts(tmp_path):
    trained = train("toys:Point-v0", tmp_path / "run", LEARNS, steps=2400, actor=ideas.Actor)
    assert her.evaluate(trained.out, episodes=20)["success_rate"] >= 0.8
    assert len(her.render(trained.out, tmp_path / "a.gif", episodes=1).success) == 1
    assert main(["export", str(trained.out), "--out", str(tmp_path / "a.onnx")]) == 0
    seen = {key: np.float32(np.random.default_rng(0).uniform(-1, 1, (5, 2))) for key in toys.Point().observation_space}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, seen)
    np.testing.assert_allclose(exported, trained.policy.act(seen), atol=1e-5)
    again = train("toys:Point-v0", tmp_path / "again", LEARNS, steps=96, actor=ideas.Actor, init_from=trained.out)
    assert again.success_rate >= 0.8

    alone = shutil.copy(trained.out / "policy.safetensors", tmp_path)
    with pytest.raises(her.InputError, match=r"would import a module.*--actor ideas:Actor"):
        her.load_policy(alone)
    np.testing.assert_equal(her.load_policy(alone, actor="ideas:Actor").act(seen), trained.policy.act(seen))


def test_local_classes_and_functions_serve_and_are_passed_again_to_resume(tmp_path):
    def parts():
        class Mine(DdpgHer):
            pass

        def newest(replay, count, rng):
            return np.full(count, len(replay) - 1)

        return {"algo": Mine, "sampler": newest, "critic": lambda sizes: ideas.Critic(sizes)}

    train("toys:Point-v0", tmp_path, steps=96, **parts())
    assert her.train(her.Config(resume=tmp_path, steps=192, **parts())).steps == 192


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"critic": "ideas:FlatCritic"}, r"critic ideas:FlatCritic must return \[n, 1\].*shape \[5\]"),
        ({"critic": "ideas:OneArgumentCritic"}, r"OneArgumentCritic's forward must take \(inputs, actions\)"),
        ({"critic": "ideas:NeedsMore"}, r"NeedsMore must take \(sizes\)"),
        ({"critic": "ideas:Critic", "critic_kwargs": {"depth": 1}}, "Critic must take.*depth"),
        ({"critic": "Critic"}, "critic must be module:Name"),
        ({"actor": "ideas:Critic"}, r"actor ideas:Critic's forward must take \(inputs\)"),
        ({"sampler": "ideas:too_few_steps"}, r"sampler ideas:too_few_steps must return.*shape \[7\]"),
        ({"relabel": "ideas:past_the_end"}, "strategy ideas:past_the_end fails.*stay in the step's episode"),
        ({"explorer": "ideas:nan_actions"}, "explorer ideas:nan_actions must return finite"),
        ({"algo": "ideas:Critic"}, "ideas:Critic must be a subclass of her.Learner"),
        ({"algo": "ideas:NoActorLoss"}, "losses of NoActorLoss fail"),
    ],
)
def test_a_wrong_part_is_refused_by_name_before_anything_is_written(part, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        train("toys:Point-v0", tmp_path / "run", **part)
    assert not (tmp_path / "run").exists()


def test_a_users_algorithm_has_flags_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    options = flags(env="toys:Point-v0", steps=96, algo="ensemble:Ensemble", pessimism=0.25, out=tmp_path)
    assert main(["train", *options]) == 0
    assert her.Config(config=tmp_path / "config.toml").pessimism == 0.25


def test_the_losses_that_are_read_are_those_that_train(monkeypatch):
    assert agent_for("toys:Point-v0").updater.fast is not None
    monkeypatch.setattr(DdpgHer, "action_costs", lambda self, batch, action: action.abs().mean())
    assert agent_for("toys:Point-v0").updater.fast is None
    monkeypatch.setattr(DdpgHer, "critic_loss", lambda self, batch: 1 / 0)
    with pytest.raises(her.InputError, match="ZeroDivisionError"):
        agent_for("toys:Point-v0")


def test_a_callback_sees_each_row_logs_and_stops(tmp_path):
    def callback(progress):
        progress.log("twice", 2 * progress.metrics["steps"])
        assert progress.policy.act(toys.Point().reset(seed=0)[0]).shape == (2,)
        if progress.history:
            progress.stop()

    finished = her.train(her.Config("toys:Point-v0", tmp_path, **LEARNS | {"eval_every": 480}), callback=callback)
    assert [row["twice"] for row in finished.metrics] == [960, 1920]
    assert "twice" in (tmp_path / "metrics.csv").read_text()
    assert saved_state(tmp_path)["steps"] == 960


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (lambda: None, r"callback must take \(progress\)"),
        (lambda progress: progress.log("steps", 1), "other than steps"),
        (lambda progress: progress.log("name", "text"), "one number"),
        (lambda progress: progress.set_task(treshold=1), r"Did you mean threshold\?"),
    ],
)
def test_a_wrong_callback_is_told(callback, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        her.train(her.Config("toys:Point-v0", tmp_path, **LEARNS | {"steps": 12}), callback=callback)
