"""Every algorithm keeps its tensors where CUDA needs them. No GPU is used."""

import pytest
import torch
from helpers import CASES, TINY, agent_for, train
from pretend_gpu import GPU, pretend_gpu
from test_distil import BRIEF

import her
from her.bench.update import PlainCritic
from her.replay.store import ReplayBuffer
from her.user_code.plugins import name_of

ONE = {"episodes_per_cycle": 1, "updates_per_cycle": 2}
WHOLE_RUNS = CASES | {
    "pixels": ("her/Spotlight-v0", TINY | {"eval_episodes": 1, "updates_per_cycle": 2}),
    "distil": ("toys:Point-v0", BRIEF | {"algo": "distil"}),
}


class Masked(PlainCritic):
    def __init__(self, sizes):
        super().__init__(sizes)
        self.mask = torch.ones(sizes.inputs)

    def forward(self, inputs, actions):
        return super().forward(inputs * self.mask, actions)


class MakesATensor(PlainCritic):
    def forward(self, inputs, actions):
        return super().forward(inputs * torch.ones(inputs.shape[1]), actions)


HINDSIGHT = [
    *[("FetchPush-v4", {"algo": algo}) for algo in ("ddpg-her", "td3", "sac", "tqc")],
    ("FetchPickAndPlace-v4", {"mirror": True, "moved_redraws": 1, "past_actions": 2, "past_readings": 1}),
    ("FetchPushDense-v4", {"bonus_share": 0.5, "effector": "learnt", "whiten": True}),
    ("FetchSlide-v4", {"coast_distance": 0.1, "goal_noise": 0.05, "moved_redraws": 2}),
    ("FetchReach-v4", {"frontier": True, "waypoints": True}),
    ("HandManipulatePenRotate-v1", {"goal_input": "rotation", "symmetry": "rod", "max_turn": 1}),
    ("HandManipulateBlockFull-v1", {"goal_input": "relative-pose", "symmetry": "cube", "near_turn": 0.2}),
    ("HandReach-v3", {"goal_parts": 5, "effector": [0, 1, 2]}),
    ("toys:Point-v0", {"critic": name_of(Masked)}),
]


def whole_run(case, teacher):
    env, settings = WHOLE_RUNS[case]
    return env, settings | ({"teachers": [str(teacher.out)] * 2} if case == "distil" else {})


def trains_on_the_gpu(make):
    with pretend_gpu() as gpu:
        agent = make()
        while agent.updates < 4:
            agent.cycle()
        agent.state()
        list(agent.experience())
        return all(gpu.holds(tensor) for name, tensor in agent.tensors.items() if "weights" in name)


@pytest.mark.parametrize(("env", "settings"), HINDSIGHT)
def test_a_hindsight_learner(env, settings):
    assert trains_on_the_gpu(lambda: agent_for(env, GPU, **ONE | settings))


@pytest.mark.parametrize("case", WHOLE_RUNS)
def test_a_whole_run_and_its_resume(case, point_run, tmp_path, capsys):
    env, settings = whole_run(case, point_run)
    with pretend_gpu():
        first = train(env, tmp_path, settings, steps=200, device="cuda", cuda_graphs=False)
        second = her.train(her.Config(resume=tmp_path, steps=first.steps + 200))
    assert second.metrics[-1]["updates"] > first.metrics[-1]["updates"] > 0
    assert capsys.readouterr().err.count("device cuda:0") == 2


def test_a_planted_mistake_is_found(monkeypatch):
    monkeypatch.setattr(ReplayBuffer, "to_device", lambda self, array: torch.from_numpy(array))
    agent_for("FetchPush-v4", **ONE).cycle()  # the CPU does not mind
    with pytest.raises(RuntimeError, match="same device"):
        trains_on_the_gpu(lambda: agent_for("FetchPush-v4", GPU, **ONE))


def test_a_critic_that_makes_a_tensor_on_the_host_is_told_so():
    with pytest.raises(her.InputError, match=r"a tensor that is not on cuda:0.*device=inputs\.device"):
        trains_on_the_gpu(lambda: agent_for("toys:Point-v0", GPU, critic=name_of(MakesATensor)))
