"""Small plain and multi-agent tasks."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Counter(gym.Env):
    """Shows the time and pays 1 a step. It ends after `ends_at` steps, and loses a life at the second."""

    def __init__(self, ends_at=0, continuous=False, reward=1.0):
        self.ends_at, self.reward = ends_at, reward
        self.observation_space = spaces.Box(0, 10, (1,))
        self.action_space = spaces.Box(2, 6, (1,)) if continuous else spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return np.float32([self.time]), self.reward, self.time == self.ends_at, False, {"lives": 2 - (self.time > 1)}


class Guess(gym.Env):
    """One step: match the hint. A right guess pays 1."""

    def __init__(self, continuous=False):
        self.continuous = continuous
        self.observation_space = spaces.Dict(hint=spaces.Discrete(2, start=3), noise=spaces.Box(-1, 1, (2,)))
        self.action_space = spaces.Box(2, 5, (1,)) if continuous else spaces.Discrete(2, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"hint": self.np_random.integers(3, 5), "noise": np.float32(self.np_random.uniform(-1, 1, 2))}
        return self.seen, {}

    def step(self, action):
        error = float(np.abs(action - self.seen["hint"]).sum())
        return self.seen, 1 - error, True, False, {"is_success": error < 0.4}


class Relay(ParallelEnv):
    """Three unlike agents, each paid for matching its hint. The scout's game ends first, then the runners'."""

    metadata = {"render_modes": ["rgb_array"]}
    possible_agents = ["scout", "runner_1", "runner_0"]  # not in sorted order

    def __init__(self, time_limit=False, render_mode=None):
        self.time_limit, self.render_mode = time_limit, render_mode

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (2 if agent == "scout" else 3,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=1) if agent == "scout" else spaces.Box(2, 6, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        return self.observe(), {}

    def observe(self):
        self.hints = {agent: self.rng.integers(2) for agent in self.agents}
        return {a: np.float32([self.hints[a], self.time, 7][: self.observation_space(a).shape[0]]) for a in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items()), actions
        self.time += 1
        wanted = {agent: 1 + hint if agent == "scout" else 3 + 2 * hint for agent, hint in self.hints.items()}
        rewards = {agent: -float(np.abs(actions[agent] - wanted[agent]).sum()) for agent in self.agents}
        over = {agent: self.time == (2 if agent == "scout" else 4) for agent in self.agents}
        cut = {agent: over[agent] and self.time_limit and agent != "scout" for agent in self.agents}
        ended, seen = {agent: over[agent] and not cut[agent] for agent in self.agents}, self.observe()
        self.agents = [agent for agent in self.agents if not over[agent]]
        return seen, rewards, ended, cut, {agent: {} for agent in seen}

    def render(self):
        return np.full((16, 16, 3), 50 * self.time, np.uint8)


def when_hinted(observations, actions):
    assert actions["runner_0"].min() >= 2
    return observations["scout"][:, 0]


def one_number(observations, actions):
    return 1.0


gym.register("Counter-v0", Counter, max_episode_steps=4)
gym.register("Guess-v0", Guess, max_episode_steps=1)
