"""Samples a second from a full replay and from a nearly empty one."""

import functools

import numpy as np
import torch

from her.agents.hindsight.batches import Batches, Shapes
from her.agents.hindsight.parts import Parts
from her.bench.timing import median_rates, timed
from her.envs.task import Task
from her.replay.store import Packed, ReplayBuffer
from her.robots.rewards import RobotReward
from her.run.config import resolve


def measure(rounds: int) -> dict[str, float]:
    task = Task("FetchPush-v4")
    rng = np.random.default_rng(0)
    settings = resolve({"preset": "paper"}, task.name)[1].for_task(task)
    shapes = Shapes(task, settings)
    contestants = {}
    for name, share in (("full", 1.0), ("one_percent", 0.01)):
        store = ReplayBuffer(shapes.columns, settings.replay_size, task.horizon, torch.device("cpu"))
        while store.steps < share * settings.replay_size:
            rows = rng.random((100, task.horizon + 1, shapes.columns.width), np.float32)
            store.add([Packed(episode, []) for episode in rows])
        batches = Batches(
            settings, shapes, RobotReward(task.env.unwrapped), store, None, Parts(settings, task, shapes.columns)
        )
        sample = functools.partial(batches.sample, settings.updates_per_cycle, rng)
        contestants[name] = timed(sample, 5, settings.updates_per_cycle * settings.batch_size)
    return median_rates(contestants, rounds)
