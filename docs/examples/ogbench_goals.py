"""OGBench's cube tasks as goal tasks with a sparse reward: her train --env ogbench_goals:CubeDouble-v0"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from ogbench.manipspace.envs.cube_env import CubeEnv

REPEATS = 2  # OGBench's steps in one decision
RADIUS = 0.04  # the suite's test of success: every cube is this near to its target, in metres


class Cubes(CubeEnv):
    # The suite builds this anew for the random steps of each reset, unseeded and with a warning.
    action_space = spaces.Box(-1, 1, (5,), np.float32)


class CubeGoals(gym.Env):
    """Each episode is one of the suite's five evaluation tasks. The goal is every cube's position."""

    def __init__(self, size, cubes):
        self.cubes = range(cubes)
        self.env = Cubes(env_type=size, terminate_at_goal=False)
        self.action_space = spaces.Box(-1, 1, (5,), np.float32)
        seen = self.reset(seed=0)[0]
        self.observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, value.shape, np.float64) for key, value in seen.items()}
        )

    def reset(self, *, seed=None, options=None):
        """`options={"task_id": N}` chooses one of the five, from 1."""
        super().reset(seed=seed)
        self.env.np_random = self.np_random
        self.env.action_space.seed(0)
        task = {"task_id": self.np_random.integers(self.env.num_tasks) + 1}
        self.info = self.env.reset(options=task | (options or {}))[1]
        self.goal = np.concatenate([self.env.data.body(f"object_target_{cube}").xpos for cube in self.cubes])
        return self._observe(self.info), {}

    def step(self, action):
        before = self.info
        for _ in range(REPEATS):
            self.info = self.env.step(action)[-1]
        observation = self._observe(before)
        reward = float(self.compute_reward(observation["achieved_goal"], self.goal, {}))
        return observation, reward, False, False, {"is_success": bool(self.info["success"])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        offsets = achieved_goal - desired_goal
        return (np.linalg.norm(offsets.reshape(*offsets.shape[:-1], -1, 3), axis=-1) <= RADIUS).all(-1) - 1.0

    def _observe(self, before):
        """The effector and then each cube, in blocks that start with a position and its change in the last decision."""
        info = self.info
        yaw = info["proprio/effector_yaw"]
        place = info["proprio/effector_pos"]
        state = [place, place - before["proprio/effector_pos"], np.cos(yaw), np.sin(yaw)]
        state += [info["proprio/gripper_opening"], info["proprio/gripper_contact"]]
        names = [f"privileged/block_{cube}" for cube in self.cubes]
        for name in names:
            # A cube looks the same after a quarter turn, and a grasp needs only its yaw from the gripper's.
            turn = 4 * (info[f"{name}_yaw"] - yaw)
            state += [info[f"{name}_pos"], info[f"{name}_pos"] - before[f"{name}_pos"], np.cos(turn), np.sin(turn)]
        achieved = np.concatenate([info[f"{name}_pos"] for name in names])
        return {"observation": np.concatenate(state), "achieved_goal": achieved, "desired_goal": self.goal.copy()}


for cubes, size in enumerate(["single", "double", "triple"], 1):
    steps = gym.spec(f"cube-{size}-v0").max_episode_steps // REPEATS
    gym.register(f"Cube{size.title()}-v0", CubeGoals, max_episode_steps=steps, kwargs={"size": size, "cubes": cubes})
