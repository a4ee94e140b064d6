"""What ppo and reinforce share: a categorical or normal policy, which learns from its own latest episodes."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.baseline.agent import BaselineAgent
from her.agents.baseline.settings import NetworkSettings
from her.engine.context import Context
from her.envs.rollout import Episode
from her.envs.task import Task
from her.formats.storage import State
from her.policies.observations import Observations
from her.policies.plain_policy import PlainPolicy


class StochasticActor(nn.Module):
    """A normal policy's spread is learned, and is the same in every state. Its actions are clipped when taken."""

    def __init__(self, agent: BaselineAgent) -> None:
        super().__init__()
        action_spec = agent.task.action_spec
        self.discrete = action_spec.discrete
        self.mlp = agent.mlp(agent.task.observation_spec.feature_shape[0], action_spec.size, last_scale=0.01)
        self.log_std = nn.Parameter(torch.full((action_spec.size,), math.log(0.6)))

    def forward(self, inputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log probabilities [n], and the mean entropy."""
        outputs = self.mlp(inputs)
        if self.discrete:
            logs = outputs.log_softmax(1)
            return logs.gather(1, actions.long()[:, None])[:, 0], -(logs.exp() * logs).sum(1).mean()
        constant = (self.log_std + 0.5 * math.log(2 * math.pi)).sum()
        logs = -0.5 * ((actions - outputs) / self.log_std.exp()).square().sum(1) - constant
        return logs, constant + 0.5 * len(self.log_std)


class OnPolicyAgent(BaselineAgent):
    NEEDS_OWN_EPISODES = "it learns only from its latest policy's episodes"
    cap: int | None = None  # on a training episode's steps

    def __init__(self, settings: NetworkSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        self.actor = StochasticActor(self)
        self.network = self.actor.mlp
        self.actor_optimiser = self.optimiser("actor", [self.actor])

    def snapshot(self) -> PlainPolicy:
        """It takes the most likely action."""
        return self.plain_policy(self.actor.mlp.arrays())

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        policy = self.policy
        std = self.actor.log_std.detach().exp().cpu().numpy()

        def choose(observations: Observations) -> np.ndarray:
            outputs = policy.outputs(policy.inputs(observations))
            if self.actor.discrete:
                return (outputs + rng.gumbel(size=outputs.shape)).argmax(1)
            return outputs + std * rng.standard_normal(outputs.shape, np.float32)

        return self.play(lambda: choose, policy.action_spec.to_task_units, horizon=self.cap)

    def store(self, packed: list[Episode]) -> None:
        self.episodes = packed
