"""Policies that have learned nothing, to evaluate beside a trained team.

python results/scripts/references.py RUN
"""

import contextlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from her import Config, algos
from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.seeding import Purpose, episode_seeds
from her.evaluation.success import outcomes, summarised, with_intervals
from her.policies.actions import ActionSpec, joined
from her.policies.observations import Observations
from her.policies.policy import Policy
from her.run.config import run_settings_in
from her.run.resolution import resolve
from her.run.tasks import open_task


@dataclass(frozen=True, eq=False)
class Blind(Policy):
    """For a team: uniformly random actions, or without `rng` the actions nearest to 0."""

    action_spec: list[ActionSpec]
    rng: np.random.Generator | None

    def choose(self, observations: Observations) -> np.ndarray:
        count = len(next(iter(observations.values())))
        return np.concatenate([joined([self._action(own) for own in self.action_spec]) for _ in range(count)])

    def _action(self, action_spec: ActionSpec) -> np.ndarray:
        return action_spec.sample(self.rng) if self.rng else np.clip(0, *action_spec)[None]


def evaluate_references(run: Path, names: tuple[str, ...], episodes: int, seed: int) -> dict[str, Any]:
    """On the episodes that `her eval --seed` plays."""
    given = Config(config=run / "config.toml").given
    task, alone = open_task(run_settings_in(given | {"copies": 1}), None, None), Communicator()
    settings, own, *_ = resolve(given, task)
    agent = algos.build(settings.algo, own, task, Context(alone, 1, torch.device("cpu"), settings.seed))
    action_spec = list(task.action_specs.values())
    policies = {
        "random": Blind(task.observation_spec, action_spec, np.random.default_rng(seed)),
        "do-nothing": Blind(task.observation_spec, action_spec, None),
        "untrained": agent.policy,
    }
    with contextlib.closing(task):
        envs = task.envs
        seeds = episode_seeds(episodes, seed, Purpose.EVALUATION)
        played = {name: outcomes(policies[name], envs, task.horizon, seeds, alone) for name in names}
        results = {name: with_intervals(summarised(own)) for name, own in played.items()}
    return {name: {k: v for k, v in result.items() if k != "per_episode"} for name, result in results.items()}


if __name__ == "__main__":
    print(
        json.dumps(evaluate_references(Path(sys.argv[1]), ("random", "do-nothing", "untrained"), 200, 2026), indent=2)
    )
