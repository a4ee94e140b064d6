"""Simulator steps a second: batched, stock and bare `mj_step`, on the same states, without resets."""

import statistics
import time
from typing import Any

import mujoco
import numpy as np

from her.envs.lookup import make_env
from her.envs.simulator import simulator_for
from her.envs.upstream import forget_last_episode

TASKS = ("FetchPush-v4", "HandReach-v3", "HandManipulateBlockRotateZ-v1")
COPIES = 4  # as in the default presets
_STEPS = 50


def measure(env_id: str, rounds: int) -> dict[str, float]:
    stock: list[Any] = [make_env(env_id) for _ in range(COPIES)]
    batched = simulator_for(make_env(env_id).unwrapped)
    model, substeps = stock[0].unwrapped.model, stock[0].unwrapped.n_substeps
    bare = [mujoco.MjData(model) for _ in range(COPIES)]
    rng, everyone, clock = np.random.default_rng(0), np.arange(COPIES), time.perf_counter
    seconds: dict[str, list[float]] = {"batched": [], "stock": [], "bound": []}
    for episode in range(rounds):
        seeds = [episode * COPIES + copy for copy in range(COPIES)]
        batched.reset(seeds)
        for env, seed in zip(stock, seeds, strict=True):
            forget_last_episode(env.unwrapped)
            env.reset(seed=seed)
        actions = rng.uniform(-1, 1, (_STEPS, COPIES, *stock[0].action_space.shape)).astype(np.float32)
        spent = dict.fromkeys(seconds, 0.0)
        for step in actions:
            for data, env in zip(bare, stock, strict=True):
                mujoco.mj_copyData(data, model, env.unwrapped.data)
            start = clock()
            for env, action in zip(stock, step, strict=True):
                env.step(action)
            spent["stock"] += clock() - start
            # The bare copies get the controls that the stock step just set, so they do the same physics.
            for data, env in zip(bare, stock, strict=True):
                for name in ("ctrl", "mocap_pos", "mocap_quat"):
                    getattr(data, name)[:] = getattr(env.unwrapped.data, name)
            start = clock()
            for data in bare:
                mujoco.mj_step(model, data, substeps)
            middle = clock()
            batched.step(step, everyone)
            spent["batched"] += clock() - middle
            spent["bound"] += middle - start
        for name, total in spent.items():
            seconds[name].append(total)
    return {name: _STEPS * COPIES / statistics.median(totals) for name, totals in seconds.items()}
