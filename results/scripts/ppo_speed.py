#!/usr/bin/env python3
"""Times ppo beside Stable-Baselines3's, with equal settings on one core, and writes results/ppo-speed.json."""

import json
import statistics
import time
from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from her import algos, make_env
from her.algos.ppo import PpoSettings
from her.bench import report
from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.device import thread_limit
from her.envs.task import Task

TASK, STEPS, ROUNDS = "CartPole-v1", 10_000, 3
SETTINGS = PpoSettings()


def ours(seed: int) -> float:
    agent = algos.build("ppo", SETTINGS, Task(TASK), Context(Communicator(), 1, torch.device("cpu"), seed))
    start = time.perf_counter()
    while agent.steps < STEPS:
        agent.cycle()
    return agent.steps / (time.perf_counter() - start)


def theirs(seed: int, copies: int) -> float:
    agent = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: make_env(TASK)] * copies),
        n_steps=SETTINGS.cycle_steps // copies,
        batch_size=SETTINGS.batch_size,
        n_epochs=SETTINGS.epochs,
        learning_rate=SETTINGS.learning_rate,
        gamma=SETTINGS.gamma,
        gae_lambda=SETTINGS.gae_lambda,
        policy_kwargs={"net_arch": SETTINGS.hidden, "activation_fn": torch.nn.ReLU},
        seed=seed,
        device="cpu",
    )
    start = time.perf_counter()
    return agent.learn(STEPS).num_timesteps / (time.perf_counter() - start)


def main() -> None:
    with thread_limit(1):
        rounds = [
            {"her": ours(seed), "sb3, 1 copy": theirs(seed, 1), "sb3, 16 copies": theirs(seed, 16)}
            for seed in range(ROUNDS)
        ]
    medians = {name: round(statistics.median(found[name] for found in rounds)) for name in rounds[0]}
    record = {"median_steps_a_second": medians, "rounds": rounds} | report.machine()
    (Path(__file__).parent.parent / "ppo-speed.json").write_text(json.dumps(record, indent=2) + "\n")
    print(medians)


if __name__ == "__main__":
    main()
