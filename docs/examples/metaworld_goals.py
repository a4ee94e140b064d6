"""Meta-World's 50 tasks as goal tasks with a sparse reward: her train --env metaworld_goals:PickPlace-v0"""

import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

REPEATS = 5  # Meta-World's steps in one decision
TASKS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
ACHIEVED = {  # what a task's test measures, where that is not the first object's position
    "assembly": lambda env, seen: env.data.site("RoundNut").xpos,
    "disassemble": lambda env, seen: np.minimum(seen[4:7], [np.inf, np.inf, 0.225]),
    "hammer": lambda env, seen: seen[11:14],
    "peg-insert-side": lambda env, seen: env.data.site("pegHead").xpos,
    "reach": lambda env, seen: env.tcp_center,
    "reach-wall": lambda env, seen: env.tcp_center,
    "stick-pull": lambda env, seen: [*seen[11:14], *(env.data.site("stick_end").xpos - seen[11:14])],
    "stick-push": lambda env, seen: [*seen[11:14], 0.2 * env.evaluate_state(seen, np.zeros(4))[1]["grasp_success"]],
}


class MetaWorldGoals(gym.Env):
    """The reward restates the task's own test of success. metaworld_goals.toml explains the arguments."""

    def __init__(self, name, radius, axes=(0, 1, 2), weights=None, shift=(0, 0, 0), refresh=False):
        self.radius, self.shift, self.refresh = radius, shift, refresh
        self.weights = np.array(weights or [np.isin(range(3), axes)])
        self.achieved = ACHIEVED.get(name, lambda env, seen: seen[4:7])
        self.env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{name}-v3-goal-observable"](seed=0)
        self.env._freeze_rand_vec = False  # each reset then places the object and its goal anew
        self.env.seeded_rand_vec = True
        self.width = 4 + 7 * len(self.env._get_pos_objects()) // 3
        place, state = (spaces.Box(-np.inf, np.inf, (size,), np.float64) for size in (len(shift), 2 * self.width))
        self.observation_space = spaces.Dict(observation=state, achieved_goal=place, desired_goal=place)
        self.action_space = self.env.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.env.np_random = self.np_random
        self.seen = self.env.reset()[0]
        if self.refresh:
            self.env.set_env_state(self.env.get_env_state())
            self.seen = self.env._get_obs()
        return self._observe(self.seen), {}

    def step(self, action):
        before = self.seen
        for _ in range(REPEATS - 1):  # as its step does, but without the cost of a shaped reward
            self.env.set_xyz_action(action[:3])
            self.env.do_simulation([action[3], -action[3]], self.env.frame_skip)
        self.seen, _, _, _, info = self.env.step(action)
        observation = self._observe(before)
        reward = float(self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {}))
        return observation, reward, False, False, {"is_success": bool(info["success"])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        misses = np.linalg.norm((achieved_goal - desired_goal)[..., None, :] * self.weights, axis=-1)
        return (misses <= self.radius).all(-1) - 1.0

    def _observe(self, before):
        """The hand's position, its opening and each object's pose, and how they changed in the last decision."""
        state = np.concatenate([self.seen[: self.width], (self.seen - before)[: self.width]])
        achieved = np.array(self.achieved(self.env, self.seen))
        desired = np.pad(self.env._target_pos, (0, len(achieved) - 3)) + self.shift
        return {"observation": state, "achieved_goal": achieved, "desired_goal": desired}


for name, row in TASKS.items():
    kwargs = {"name": name, **row}
    steps = kwargs.pop("steps", 50)
    gym.register(f"{name.title().replace('-', '')}-v0", MetaWorldGoals, max_episode_steps=steps, kwargs=kwargs)
