"""A PettingZoo parallel environment as one Gymnasium task, so that rollouts, evaluation and video serve it."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from her.envs.batch import success_flag
from her.envs.spaces import action_spec_for
from her.errors import InputError
from her.policies.actions import separated


def is_parallel_env(env: Any) -> bool:
    if isinstance(env, AECEnv):
        raise InputError("This PettingZoo task takes turns. Use its parallel_env, where all agents act at once.")
    return isinstance(env, ParallelEnv)


class Team(gym.Env):
    """Takes all agents' actions in one row, and gives the mean of their rewards.

    The info has, for each agent, its `rewards`, whether it `acted`, and whether it `continues`: false once
    the game is over for it, but true at a time limit. An agent that is out keeps its last observation.
    """

    def __init__(self, game: Any) -> None:
        self.game = game
        self.agents = list(game.possible_agents)
        self.metadata = dict(game.metadata)
        self.render_mode = getattr(game, "render_mode", None)
        self.action_spec = {agent: action_spec_for(game.action_space(agent), str(agent)) for agent in self.agents}
        parts = [(str(agent), game.observation_space(agent)) for agent in self.agents]
        self.observation_space = gym.spaces.Dict(parts)
        low, high = (np.concatenate([own[side].ravel() for own in self.action_spec.values()]) for side in (0, 1))
        self.action_space = gym.spaces.Box(low.astype(float), high.astype(float), dtype=np.float64)
        self._blank = {name: np.full(space.shape or (), getattr(space, "start", 0)) for name, space in parts}
        self._seen = dict(self._blank)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._seen = dict(self._blank)
        return self._observe(self.game.reset(seed=seed, options=options)[0]), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        acting = list(self.game.agents)
        actions = separated(action, self.action_spec)
        observations, rewards, terminated, truncated, infos = self.game.step(
            {agent: actions[agent] for agent in acting}
        )
        alive = [a for a in self.game.agents if not (terminated.get(a) or truncated.get(a))]
        continues = [not terminated.get(a) and bool(a in alive or truncated.get(a)) for a in self.agents]
        info: dict[str, Any] = {
            "rewards": np.array([np.asarray(rewards.get(agent, 0), float).item() for agent in self.agents]),
            "acted": np.array([agent in acting for agent in self.agents]),
            "continues": np.array(continues),
        }
        flags = [success_flag(infos.get(agent, {})) for agent in acting]
        if not np.isnan(flags).all():
            info["is_success"] = np.nanmin(flags) == 1
        over = not alive
        reward = float(info["rewards"].mean())
        return self._observe(observations), reward, over and not any(continues), over and any(continues), info

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _observe(self, observations: Mapping[Any, Any]) -> dict[str, Any]:
        self._seen |= {str(agent): observations[agent] for agent in self.agents if agent in observations}
        return dict(self._seen)
