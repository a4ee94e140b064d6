"""A user's aid with a setting, an input and a planner, which are saved and loaded like the built-in ones."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, agent_for, assert_same_run, flags, run, train

import her
from her.cli import main
from her.formats.config_file import read_config
from her.goals.point import GOAL_KEYS

EXAMPLES = ROOT / "docs/examples"
OPTIONS = {"env": "puck:Puck-v0", "aid": "leash:Leash", "episodes_per_cycle": 2, "eval_every": 300}
SEEN = dict(zip(GOAL_KEYS, (np.zeros((2, 4)), np.zeros((2, 2)), np.array([[0.18, 0.24], [0.6, 0.8]])), strict=True))


@pytest.fixture(scope="module")
def leashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leash") / "run"
    run("train", "--out", folder, *flags(**OPTIONS, steps=600, leash_length=0.3), ranks=2, cwd=EXAMPLES)
    return folder


@pytest.fixture
def imported(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return __import__("leash")


def test_the_page_shows_the_example_whole():
    assert (EXAMPLES / "leash.py").read_text() in (ROOT / "docs/guides/ideas.md").read_text()


def test_the_saved_policy_and_its_export_hold_the_input_and_the_planner(leashed, imported, tmp_path):
    policy = her.load_policy(leashed)
    assert (policy.inputs.items[-1], policy.planners) == (imported.Tension(0.3), [imported.Shortened(0.3)])
    near, far = policy.act(SEEN)
    np.testing.assert_allclose(far, near, atol=1e-6)
    assert np.abs(np.diff(policy.actions(SEEN), axis=0)).max() > 0.01
    assert main(["export", str(leashed), "--out", str(tmp_path / "p.onnx")]) == 0
    inputs = {key: np.float32(rows) for key, rows in SEEN.items()}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(["action"], inputs)
    np.testing.assert_allclose(exported, [near, far], atol=1e-5)


def test_it_resumes_exactly_and_evaluates_on_two_ranks(leashed, tmp_path):
    run("train", "--out", tmp_path, *flags(**OPTIONS, steps=300, leash_length=0.3), ranks=2, cwd=EXAMPLES)
    run("train", "--resume", tmp_path, "--steps", 600, ranks=2, cwd=EXAMPLES)
    assert_same_run(leashed, tmp_path)
    assert json.loads(run("eval", tmp_path, "--json", "--episodes=4", ranks=2, cwd=EXAMPLES).stdout)["episodes"] == 4


def test_a_copied_policy_imports_the_aid_only_if_the_user_names_it(leashed, tmp_path):
    command = "export", shutil.copy(leashed / "policy.safetensors", tmp_path), "--out", tmp_path / "p.onnx"
    assert "say so with --aid leash:Leash" in run(*command, cwd=EXAMPLES, status=2).stderr
    run(*command, "--aid", "leash:Leash", cwd=EXAMPLES)


def test_the_probe_sets_its_setting_and_a_warm_start_keeps_it(imported, tmp_path):
    first = train("puck:Puck-v0", tmp_path / "first", steps=200, aid=imported.Leash)
    assert read_config(first.out / "config.toml")["leash_length"] == pytest.approx(0.4, rel=0.02)
    second = train("puck:Puck-v0", tmp_path / "second", steps=100, init_from=first.out, probe=False)
    assert (second.policy.inputs, second.policy.planners) == (first.policy.inputs, first.policy.planners)
    with pytest.raises(her.InputError, match=r"add --leash-length 0\.4"):
        train("puck:Puck-v0", tmp_path / "third", steps=100, init_from=first.out, aid=imported.Leash, leash_length=1)


@dataclass(frozen=True)
class Twice(her.Input):
    reads = ("achieved",)
    units = ("goal", "goal")
    factor: object = 2

    def compute(self, xp, reading):
        return reading.achieved * self.factor


class Undeclared(Twice):
    reads = ("observation",)


class TooNarrow(Twice):
    units = ("goal",)


class NumpyOnly(Twice):
    def compute(self, xp, reading):
        return reading.achieved.astype(float)


class Forgetful(her.Planner):
    memory_size = 2

    def plan(self, xp, reading, memory):
        return reading.desired, memory[:, :1]


def aid_with(inputs=(), planner=None, **more):
    methods = {"policy_inputs": classmethod(lambda *_: inputs), "policy_planner": lambda _: planner}
    return type("Mine", (her.Aid,), methods | more)


def test_an_input_may_hold_arrays_and_stands_with_the_state_unless_it_reads_the_goal(tmp_path):
    agent = agent_for("toys:Point-v0", aid=aid_with([Twice(np.array([2.0, 3.0]))]))
    agent.cycle()
    assert agent.parts.layout.state_size == 4
    agent.policy.save(str(tmp_path / "p.safetensors"))
    assert her.load_policy(tmp_path / "p.safetensors").inputs.items[1].factor.tolist() == [2, 3]


@dataclass(frozen=True)
class Clashing(her.Aid.Settings):
    mirror: int = 3


@pytest.mark.parametrize(
    ("aid", "message"),
    [
        (aid_with([Undeclared()]), "Undeclared fails in a first trial"),
        (aid_with([TooNarrow()]), r"TooNarrow.*\(2, 2\).*\(2, 1\)"),
        (aid_with([NumpyOnly()]), "NumpyOnly.*astype"),
        (aid_with([Twice({1, 2})]), "Twice.*not JSON serializable"),
        (aid_with(planner=Forgetful()), r"Forgetful.*\(2, 1\)"),
        (aid_with(Settings=Clashing), "declares the setting mirror, which exists already"),
        (aid_with(Settings=dict), r"subclasses her\.Aid\.Settings"),
    ],
)
def test_a_faulty_part_is_refused_by_name_before_anything_is_written(aid, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        train("toys:Point-v0", tmp_path / "run", aid=aid, steps=12)
    assert not (tmp_path / "run").exists()
