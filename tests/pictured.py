"""Goal tasks with images, laid out in the ways that users do."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import Point


def picture(position, shape):
    image = np.zeros(shape, np.uint8)
    row, column = ((position + 1) / 2 * 7).round().astype(int)
    (image[:, row, column] if shape[0] < 8 else image[row, column:])[...] = 255
    return image


def pictures(shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Beside(Point):
    """A colour image under a key of its own."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.observation_space["pixels"] = pictures((8, 10, 3))

    def observe(self):
        return super().observe() | {"pixels": picture(self.position, (8, 10, 3))}


class Alone(Point):
    """The observation is one grey image."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.observation_space["observation"] = pictures((9, 9))

    def observe(self):
        return super().observe() | {"observation": picture(self.position, (9, 9))}


class TwoCameras(Point):
    """They are nested beside a vector, differ in size, and one has its channels first."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)
        state = self.observation_space["observation"]
        self.observation_space["observation"] = spaces.Dict(
            top=pictures((3, 8, 8)), wrist=pictures((12, 12)), arm=state
        )

    def observe(self):
        own = {"top": picture(self.position, (3, 8, 8)), "wrist": picture(self.position, (12, 12))}
        return super().observe() | {"observation": own | {"arm": self.position.copy()}}


class Scaled(Beside):
    """It declares bytes, and gives fractions."""

    def observe(self):
        return super().observe() | {"pixels": np.full((8, 10, 3), 0.5)}


for _task in (Beside, Alone, TwoCameras, Scaled):
    gym.register(f"{_task.__name__}-v0", _task, max_episode_steps=12)
