"""The camera's frames a second, updates on them, and what a full replay of them takes in memory."""

import tracemalloc

import numpy as np
import torch

from her import algos
from her.agents.hindsight.agent import HindsightAgent
from her.bench.timing import median_rates, timed
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs.task import Task
from her.replay.store import ReplayBuffer
from her.run.config import algorithm_settings_in
from her.run.resolution import fitting_values

SIZE = 64
_REPLAY_STEPS = 5000
_UPDATES = 10


def measure(rounds: int) -> dict[str, float]:
    task = Task("FetchPush-v4", images=True, camera=SIZE, copies=1)
    values, _ = fitting_values({"env": task.name, "updates_per_cycle": _UPDATES, "episodes_per_cycle": 1}, task)
    settings = algorithm_settings_in(values).for_task(task)
    agent = algos.build("ddpg-her", settings, task, Context(Communicator(), 1, torch.device("cpu"), 0))
    assert isinstance(agent, HindsightAgent)
    agent.cycle()
    contestants = {
        "frames": timed(lambda: task.random_episodes(1, task.horizon), 1, task.horizon),
        "updates": timed(lambda: agent.update(np.random.default_rng(0)), 1, _UPDATES),
    }
    rates = median_rates(contestants, rounds)

    (episode,) = task.random_episodes(1, task.horizon)
    columns = agent.shapes.columns
    tracemalloc.start()
    store = ReplayBuffer(columns, _REPLAY_STEPS, task.horizon, torch.device("cpu"))
    for _ in range(2 * _REPLAY_STEPS // task.horizon):  # twice round the ring
        store.add([columns.pack(episode)])
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    (image,) = columns.images
    frames = ReplayBuffer.rows_for(_REPLAY_STEPS, task.horizon) * episode.observations[image][0].nbytes
    return rates | {"replay_bytes": used, "frame_bytes": frames}
