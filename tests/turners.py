"""A bar that a disc must push to a pose, with that pose written in many ways."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import goal_space

HALF, TOUCH = 0.2, 0.08  # half of the bar's length, and the disc's distance from the bar when they touch
# Each form gives a goal's entries from a position and an angle, and the angle from those entries.
FORMS = {
    "radians": (lambda x, y, a: [x, y, a % (2 * np.pi)], lambda g: (g[..., 0], g[..., 1], g[..., 2])),
    "degrees first": (lambda x, y, a: [np.degrees(a), x, y], lambda g: (g[..., 1], g[..., 2], np.radians(g[..., 0]))),
    "clockwise": (lambda x, y, a: [x, y, -a], lambda g: (g[..., 0], g[..., 1], -g[..., 2])),
    "sine first": (
        lambda x, y, a: [x, y, np.sin(a), np.cos(a)],
        lambda g: (g[..., 0], g[..., 1], np.arctan2(g[..., 2], g[..., 3])),
    ),
    "quaternion first": (
        lambda x, y, a: [np.cos(a / 2), 0, 0, np.sin(a / 2), x, y],
        lambda g: (g[..., 4], g[..., 5], 2 * np.arctan2(g[..., 3], g[..., 0])),
    ),
}


class Bar(gym.Env):
    """It observes the disc, the bar's pose as the goal has it, the disc's velocity, and a number of no meaning."""

    def __init__(self, form="radians", symmetry=1, wiring=((1, 0), (0, 1))):
        (self.write, self.read), self.symmetry, self.wiring = FORMS[form], symmetry, np.array(wiring)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        seen = self.reset(seed=0)[0]
        state, goal = (spaces.Box(-np.inf, np.inf, seen[key].shape, float) for key in ("observation", "achieved_goal"))
        self.observation_space = goal_space(goal, state)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.uniform
        self.centre, self.angle, self.speed = complex(*draw(-0.2, 0.2, 2)), draw(-np.pi, np.pi), 0j
        self.disc = self.centre + 0.35 * np.exp(1j * draw(-np.pi, np.pi))
        self.goal = np.array(self.write(*draw(-0.2, 0.2, 2), self.angle + draw(-1.5, 1.5)))
        self.other = draw()
        return self.observe(), {}

    def step(self, action):
        self.speed = 0.07 * complex(*self.wiring @ action)
        self.disc += self.speed
        axis = np.exp(1j * self.angle)
        arm = axis * np.clip(((self.disc - self.centre) / axis).real, -HALF, HALF)
        gap = self.centre + arm - self.disc
        if abs(gap) < TOUCH:
            push = gap * (TOUCH / abs(gap) - 1)
            self.centre += 0.6 * push
            self.angle += 0.5 * (arm.conjugate() * push).imag / HALF**2
        seen = self.observe()
        reward = float(self.compute_reward(seen["achieved_goal"], self.goal, {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def observe(self):
        pose = np.array(self.write(self.centre.real, self.centre.imag, self.angle))
        state = [self.disc.real, self.disc.imag, *pose, self.speed.real, self.speed.imag, self.other]
        return {"observation": np.array(state), "achieved_goal": pose, "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved, goal, info):
        (x, y, angle), (u, v, wanted) = self.read(achieved), self.read(goal)
        turn = np.angle(np.exp(1j * self.symmetry * (angle - wanted))) / self.symmetry
        return ((np.hypot(x - u, y - v) < 0.06) & (np.abs(turn) < 0.25)) - 1.0


class Driven(Bar):
    """The actions move and turn the bar itself."""

    def step(self, action):
        self.centre, self.angle = self.centre + 0.05 * complex(*action), self.angle + 0.3 * action[0]
        return super().step(0 * action)


gym.register("Driven-v0", Driven, max_episode_steps=60)
gym.register("Bar-v0", Bar, max_episode_steps=60)
