"""Fetch with its two horizontal controls wired to other directions, for docs/results/distil.md.

python wirings.py RUN...     adds each last policy's success on every wiring to its final.json
"""

import functools
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import her


class Turned(gym.ActionWrapper):
    def __init__(self, env: gym.Env, degrees: float) -> None:
        super().__init__(env)
        cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        self._matrix = np.eye(4)
        self._matrix[:2, :2] = [[cosine, -sine], [sine, cosine]]

    def action(self, action: np.ndarray) -> np.ndarray:
        return (self._matrix @ action).clip(-1, 1).astype(np.float32)


left = functools.partial(Turned, degrees=90)
right = functools.partial(Turned, degrees=-90)
half_left = functools.partial(Turned, degrees=45)

WIRINGS = {"plain": [], "left": ["wirings:left"], "right": ["wirings:right"], "half-left": ["wirings:half_left"]}

if __name__ == "__main__":
    for run in map(Path, sys.argv[1:]):
        record = json.loads((run / "final.json").read_text())
        record["wirings"] = {
            name: her.evaluate(run / "checkpoint", wrapper=wrapper, episodes=200, seed=2026)["success_rate"]
            for name, wrapper in WIRINGS.items()
        }
        (run / "final.json").write_text(json.dumps(record, indent=2) + "\n")
