"""Multi-agent DDPG (Lowe et al. 2017): an actor for each agent, and critics that see every agent."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from her.agents.baseline.agent import BaselineAgent
from her.agents.baseline.settings import ReplaySettings
from her.engine.context import Context
from her.envs import fit
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.networks.layered import RecurrentNet
from her.policies.actions import joined
from her.policies.observations import Observations, normalised
from her.policies.team_policy import TeamPolicy
from her.replay.rows import Columns
from her.replay.steps import Batch
from her.settings.fields import setting, with_default
from her.user_code import plugins


@dataclass(frozen=True)
class MaddpgSettings(ReplaySettings):
    gamma: float = with_default(ReplaySettings, "gamma", 0.95)
    hidden_size: int = with_default(ReplaySettings, "hidden_size", 64)
    learning_rate: float = with_default(ReplaySettings, "learning_rate", 2e-3)
    max_grad_norm: float | None = with_default(ReplaySettings, "max_grad_norm", 1.0)
    batch_size: int = with_default(ReplaySettings, "batch_size", 256)
    warm_up: int = with_default(ReplaySettings, "warm_up", 2000)
    update_every: int = with_default(ReplaySettings, "update_every", 8)
    reward_scale: float = setting(1.0, "factor on the rewards that critics learn from", above=0)
    noise: float = setting(0.2, "Gaussian noise on continuous actions, in half action ranges", low=0)
    output_penalty: float = setting(0.01, "weight of the mean squared logit, or action before tanh", low=0)
    share_roles: bool = setting(False, "agents named role_N that have equal spaces share an actor and a critic")
    nearest: int | None = setting(None, "other agents that a critic sees, by distance", low=0, unset="all")
    position_indices: str | None = setting(None, "where the position is in an observation, as 2,3; auto asks the task")
    window: int = setting(1, "recent observations that an actor sees; above 1 it is recurrent", low=1, high=100)
    rule: str | None = setting(None, "module:function that weights an extra loss on the summed Q", unset="off")
    rule_weight: float = setting(1.0, "factor on that loss", low=0)

    def idle(self) -> dict[str, str]:
        idle = {} if self.rule else {"rule_weight": "there is no rule"}
        return idle | ({"position_indices": "nearest is all"} if self.nearest is None else {})

    def for_task(self, task: Task) -> Self:
        fit.require(task, "maddpg", team=True)
        if self.nearest is not None:
            fit.position_indices(task, self.position_indices, min(feature_widths(task)))
        if self.rule:
            plugins.load(self.rule, "rule")
        return self


def feature_widths(task: Task) -> list[int]:
    return [task.observation_spec.encoded(agent, blank).size for agent, blank in task.observation_spec.blank().items()]


def nearest_first(positions: Tensor, present: Tensor, others: int) -> Tensor:
    """[n, agents, 1 + others]: each agent, then its nearest ones. From positions [n, agents, d]; absent ones last."""
    distances = (
        (positions[:, :, None] - positions[:, None]).square().sum(3).masked_fill(present[:, None] == 0, torch.inf)
    )
    distances.diagonal(dim1=1, dim2=2).fill_(-1)
    return distances.argsort(dim=2, stable=True)[:, :, : 1 + others]


class Moment(NamedTuple):
    """All agents at one step."""

    windows: Sequence[Tensor]  # normalised, [n, window, width] for each agent
    present: Tensor  # [n, agents], 1 or 0
    order: Tensor | None  # [n, agents, seen]: whom each critic sees, if only the nearest


class Maddpg(BaselineAgent):
    """Actions are in [-1, 1] or one-hot everywhere but on their way into the task."""

    Settings = MaddpgSettings
    policy: TeamPolicy

    def __init__(self, settings: MaddpgSettings, task: Task, context: Context, saved: State | None) -> None:
        super().__init__(settings, task, context, saved)
        self.settings = settings
        self.action_spec = list(task.action_specs.values())
        self.widths = feature_widths(task)
        self.sizes = [action_spec.size for action_spec in self.action_spec]
        count = len(self.action_spec)
        self.rule = plugins.load(settings.rule, "rule") if settings.rule else None
        roles = [
            (re.sub(r"_?\d+$", "", name) if settings.share_roles else name, width, own.size, own.discrete)
            for (name, own), width in zip(task.action_specs.items(), self.widths, strict=True)
        ]
        distinct = list(dict.fromkeys(roles))
        self.network_of = [distinct.index(role) for role in roles]

        # A critic gets one block for each agent that it sees: a window, an action, and whether it is present.
        blocks = [width * settings.window + size + 1 for width, size in zip(self.widths, self.sizes, strict=True)]
        self.block = max(blocks)
        self.position = []
        critic_inputs = sum(blocks)
        if settings.nearest is not None:
            self.position = fit.position_indices(task, settings.position_indices, min(self.widths))
            critic_inputs = self.block * min(1 + settings.nearest, count)
        self.actors = [self._actor(width, size) for _, width, size, _ in distinct]
        self.critics = [self.mlp(critic_inputs, 1) for _ in distinct]
        self.actor_optimiser = self.optimiser("actors", self.actors, copy.deepcopy(self.actors))
        self.critic_optimiser = self.optimiser("critics", self.critics, copy.deepcopy(self.critics))
        # A row's action columns also hold each agent's reward, whether it acted, and whether it continues.
        self.memory = self.replay(
            "steps", Columns(sum(self.widths), 0, sum(self.sizes) + 3 * count), settings.replay_size
        )

    def snapshot(self) -> TeamPolicy:
        task = self.task
        actors = [actor.arrays() for actor in self.actors]
        window = self.settings.window
        return TeamPolicy(
            task.observation_spec, task.action_specs, *self.mean_and_std(), actors, self.network_of, window
        )

    def explore(self, rng: np.random.Generator) -> list[Episode]:
        learning = self.steps >= self.settings.warm_up

        def choose(observations: Observations) -> np.ndarray:
            actions = []
            for action_spec, x in zip(self.action_spec, self.policy.outputs(observations), strict=True):
                if action_spec.discrete:
                    actions.append(np.eye(action_spec.size)[(x * learning + rng.gumbel(size=x.shape)).argmax(1)])
                else:
                    noisy = rng.normal(np.tanh(x), self.settings.noise) if learning else rng.uniform(-1, 1, x.shape)
                    actions.append(noisy.clip(-1, 1))
            return joined(actions)

        def decode(rows: np.ndarray) -> np.ndarray:
            return joined(self.in_task_units(np.split(rows, np.cumsum(self.sizes)[:-1], axis=1)))

        return self.play(lambda: choose, decode, alone=self.policy.remembers)

    def in_task_units(self, actions: Sequence[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(self.action_spec, actions, strict=True)
        return [action_spec.to_task_units(x.argmax(1) if action_spec.discrete else x) for action_spec, x in pairs]

    def store(self, packed: list[Episode]) -> None:
        features = self.features(packed)
        for episode, seen in zip(packed, features, strict=True):
            each = [np.array([info[key] for info in episode.infos]) for key in ("rewards", "acted", "continues")]
            self.memory.add_steps(seen, np.concatenate([episode.actions, *each], 1), episode.rewards, episode.ends)
            self.report(**{f"return/{name}": own.sum() for name, own in zip(self.task.shapes, each[0].T, strict=True)})
        self.observe(features)

    def update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        count = self.updates_due(settings)
        mean, std = self.mean_and_std()

        def prepare(seen: np.ndarray) -> np.ndarray:
            return np.concatenate([normalised(seen, mean, std), seen[:, -1:]], 1)  # distances and rules need raw values

        for batch in self.memory.batches(count, settings.batch_size, rng, prepare, settings.gamma, 1, settings.window):
            critic_loss, value = self.critic_loss(batch)
            critic_norms = self.critic_optimiser.minimise(critic_loss)
            actor_loss = self.actor_losses(batch, rng).sum()
            actor_norms = self.actor_optimiser.minimise(actor_loss)
            self.updates += 1
            if self.updates % settings.target_every == 0:
                self.actor_optimiser.move_targets(settings.polyak)
                self.critic_optimiser.move_targets(settings.polyak)
            self.report(critic_loss=critic_loss, actor_loss=actor_loss, mean_q=value)
            self.report(critic_grad_norm=critic_norms.mean(), actor_grad_norm=actor_norms.mean())

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The sum of the agents' losses, and the mean Q."""
        *actions, rewards, acted, continues = self._columns(batch)
        with torch.no_grad():
            after = self.moment(batch.after, continues)
            outputs = self.outputs(self.actor_optimiser.targets, after)
            following = self.values(self.critic_optimiser.targets, after, self.actions(outputs))
            targets = self.settings.reward_scale * rewards + self.settings.gamma * continues * following
        values = self.values(self.critics, self.moment(batch.now, acted), actions)
        return (acted * (values - targets).square()).mean(0).sum(), values.mean()

    def actor_losses(self, batch: Batch, rng: np.random.Generator) -> Tensor:
        """One for each agent, which reaches no other agent's actor; then the rule's, which reaches all."""
        *stored, _, acted, _ = self._columns(batch)
        now = self.moment(batch.now, acted)
        losses = []
        outputs = self.outputs(self.actors, now)
        fresh = self.actions(outputs, rng)
        blocks = self.blocks(now, stored)
        for agent, own in enumerate(self.blocks(now, fresh)):
            value = self.value(self.critics, agent, [*blocks[:agent], own, *blocks[agent + 1 :]], now.order)
            penalty = self.settings.output_penalty * outputs[agent].square().mean(1)
            losses.append((acted[:, agent] * (penalty - value)).mean())
        if self.rule:
            summed = (acted * self.values(self.critics, now, fresh)).sum(1)
            losses.append(-self.settings.rule_weight * (self.rule_weights(batch, fresh) * summed).mean())
        return torch.stack(losses)

    def moment(self, inputs: Tensor, present: Tensor) -> Moment:
        order = None
        if self.settings.nearest is not None:
            positions = torch.stack([raw[:, self.position] for raw in inputs[:, -1].split(self.widths, 1)], 1)
            order = nearest_first(positions, present, self.settings.nearest)
        return Moment(inputs[:, :-1].split(self.widths, 2), present, order)

    def outputs(self, actors: Sequence[nn.Module], moment: Moment) -> list[Tensor]:
        windows = moment.windows if self.settings.window > 1 else [window[:, 0] for window in moment.windows]
        return [actors[index](window) for index, window in zip(self.network_of, windows, strict=True)]

    def actions(self, outputs: Sequence[Tensor], rng: np.random.Generator | None = None) -> list[Tensor]:
        """Discrete ones are the likeliest, or with `rng` a Gumbel sample that has its softmax's gradient."""
        actions = []
        for action_spec, x in zip(self.action_spec, outputs, strict=True):
            if not action_spec.discrete:
                actions.append(x.tanh())
                continue
            soft = (x + self.tensor(rng.gumbel(size=x.shape)) if rng else x).softmax(1)
            actions.append(functional.one_hot(soft.argmax(1), action_spec.size) + (soft - soft.detach()))
        return actions

    def blocks(self, moment: Moment, actions: Sequence[Tensor]) -> list[Tensor]:
        parts = zip(moment.windows, actions, moment.present.split(1, 1), strict=True)
        return [torch.cat([window.flatten(1) * here, action * here, here], 1) for window, action, here in parts]

    def value(self, critics: Sequence[nn.Module], agent: int, blocks: list[Tensor], order: Tensor | None) -> Tensor:
        """Q [n]. The agent's own block comes first, so that a shared critic knows whose Q is wanted."""
        if order is None:
            inputs = torch.cat([blocks[agent], *blocks[:agent], *blocks[agent + 1 :]], 1)
        else:
            padded = torch.stack([functional.pad(block, (0, self.block - block.shape[1])) for block in blocks], 1)
            inputs = padded.gather(1, order[:, agent, :, None].expand(-1, -1, self.block)).flatten(1)
        return critics[self.network_of[agent]](inputs)[:, 0]

    def values(self, critics: Sequence[nn.Module], moment: Moment, actions: Sequence[Tensor]) -> Tensor:
        """Q [n, agents]."""
        blocks = self.blocks(moment, actions)
        return torch.stack([self.value(critics, agent, blocks, moment.order) for agent in range(len(blocks))], 1)

    def rule_weights(self, batch: Batch, actions: Sequence[Tensor]) -> Tensor:
        assert self.rule
        seen = [raw.cpu().numpy().copy() for raw in batch.now[:, -1].split(self.widths, 1)]
        chosen = self.in_task_units([action.detach().cpu().numpy() for action in actions])
        with self.group.together():
            weights = np.asarray(self.rule(*(dict(zip(self.task.shapes, x, strict=True)) for x in (seen, chosen))))
            if (
                weights.shape != batch.reward.shape
                or weights.dtype.kind not in "biuf"
                or not np.isfinite(weights).all()
            ):
                raise InputError(
                    f"{self.settings.rule} must return one finite number for each of the {len(batch.reward)} rows "
                    f"that it is given, and it returned {weights.dtype} values of shape {weights.shape}."
                )
        return self.tensor(weights)

    def _columns(self, batch: Batch) -> Sequence[Tensor]:
        return batch.action.split([*self.sizes, *[len(self.sizes)] * 3], 1)

    def _actor(self, width: int, size: int) -> Any:
        if self.settings.window > 1:
            return RecurrentNet([width, *self.settings.hidden, size], self.weights_rng)
        return self.mlp(width, size, last_scale=0.1)
