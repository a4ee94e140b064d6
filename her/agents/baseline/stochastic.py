"""The categorical or normal policy of ppo and reinforce."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.baseline.agent import BaselineAgent
from her.envs.rollout import Episode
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

    def explore(self, agent: BaselineAgent, rng: np.random.Generator, horizon: int | None = None) -> list[Episode]:
        policy = agent.policy
        std = self.log_std.detach().exp().cpu().numpy()

        def choose(observations: Observations) -> np.ndarray:
            outputs = policy.outputs(policy.inputs(observations))
            if self.discrete:
                return (outputs + rng.gumbel(size=outputs.shape)).argmax(1)
            return outputs + std * rng.standard_normal(outputs.shape, np.float32)

        return agent.play(lambda: choose, policy.action_spec.to_task_units, horizon=horizon)

    def policy(self, agent: BaselineAgent) -> PlainPolicy:
        """It takes the most likely action."""
        return PlainPolicy(
            agent.task.observation_spec, agent.task.action_spec, *agent.mean_and_std(), self.mlp.arrays()
        )
