import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, agent_for, explored, run

import her
from her.cli import main
from her.envs.rollout import play_policy
from her.envs.task import Task
from her.goals.point import GOAL_KEYS
from her.policies.export import export
from her.policies.loading import shipped_policies


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("toys:LopsidedActions-v0", {"algo": "sac"}),
        ("toys:MatrixShaped-v0", {"goal_input": "none", "observation_clip": 0.5}),
        ("FetchPush-v4", {"episodes_per_cycle": 1, "near_distance": 0.05}),
        ("habits:IgnoresHeading-v0", {"ignored_goal_entries": [0, 2], "bonus_share": 0.5, "effector": [1, 0]}),
        ("HandReach-v3", {"episodes_per_cycle": 1, "goal_input": "relative"}),
        ("HandManipulateEggFull-v1", {"episodes_per_cycle": 1, "goal_input": "pose"}),
        ("HandManipulateEggRotate-v1", {"episodes_per_cycle": 1, "goal_input": "rotation", "max_turn": 1}),
        ("HandManipulateEggRotate-v1", {"episodes_per_cycle": 1, "goal_input": "rotation", "max_turn": 6.2}),
        ("HandManipulatePenRotate-v1", {"episodes_per_cycle": 1, "goal_input": "rotation", "max_turn": "off"}),
        ("HandManipulatePenFull-v1", {"episodes_per_cycle": 1}),
        ("HandManipulateBlock_BooleanTouchSensors-v1", {"episodes_per_cycle": 1}),
        ("HandManipulateEggRotate-v1", {"episodes_per_cycle": 1, "symmetry": "off", "near_turn": "off"}),
    ],
)
def test_the_exported_policy_gives_the_same_actions(env, settings, tmp_path):
    agent = agent_for(env, **settings)
    agent.cycle()
    policy, seen = agent.policy, explored(agent)[0].observations
    export(policy, tmp_path / "policy.onnx")
    nodes = onnx.load(tmp_path / "policy.onnx").graph.node
    assert len({node.name for node in nodes}) == len(nodes)  # an old onnxruntime needs that
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for count, scale in [(1, 1), (12, 1), (5, 1000)]:  # the last is far past both clips
        inputs = {key: np.float32(scale * rows[:count]) for key, rows in seen.items()}
        (actions,) = session.run(["action"], inputs)
        assert actions.shape == (count, *policy.action_spec.low.shape)
        assert (np.abs(actions - policy.act(inputs)) <= 1e-5 * (policy.action_spec.high - policy.action_spec.low)).all()


@pytest.mark.parametrize(
    "task",
    [pytest.param(task, marks=[] if "BlockFull" in task else pytest.mark.slow) for task in shipped_policies()],
)
def test_a_shipped_policy_exports_as_closely_as_the_guide_says(task, tmp_path):
    promised = float(re.search(r"to (\S+) of the action range", (ROOT / "docs/guides/export.md").read_text())[1])
    policy = her.load_policy(task)
    export(policy, tmp_path / "p.onnx")
    assert str(ROOT).encode() not in (tmp_path / "p.onnx").read_bytes()
    played = Task(task)
    episodes = list(play_policy(policy, played.envs, range(6), played.horizon))
    seen = {key: np.float32(np.concatenate([one.observations[key] for one in episodes])) for key in GOAL_KEYS}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(["action"], seen)
    errors = np.abs(actions - policy.act(seen)) / (policy.action_spec.high - policy.action_spec.low)
    assert errors.max() <= promised


def test_the_file_needs_only_onnxruntime_and_numpy(point_run, tmp_path):
    assert main(["export", str(point_run.out / "checkpoint"), "--out", str(tmp_path / "p.onnx")]) == 0
    script = """
import sys
sys.modules.update(her=None, torch=None, onnx=None, gymnasium=None)
import numpy, onnxruntime
inputs = dict(zip(["observation", "achieved_goal", "desired_goal"], numpy.float32([[[0, 0]], [[0, 0]], [[0.5, 0]]])))
print(onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[0][0].tolist())
"""
    expected = point_run.policy.act({"observation": [0, 0], "achieved_goal": [0, 0], "desired_goal": [0.5, 0]})
    np.testing.assert_allclose(json.loads(run(tmp_path / "p.onnx", program=("-c", script)).stdout), expected, atol=2e-5)
