import argparse
import contextlib
import copy
from typing import Any

import numpy as np

from her.cli.options import add_policy_options, outcome, task_options
from her.datasets.writing import require_new, write_dataset
from her.engine.comm import Communicator
from her.engine.ranks import launched_rank
from her.engine.seeding import Purpose, episode_seeds, stream
from her.engine.signals import interrupt, stops_calling
from her.envs import fit
from her.envs.batch import Watched
from her.envs.rollout import play
from her.evaluation.success import EPISODES, SEED
from her.evaluation.trained import open_trained
from her.policies.observations import Observations
from her.settings.fields import Spec

_NOISE = Spec("noise", float, description="Gaussian, in half action ranges; or the share of random choices", low=0)
_RANDOM_EPISODES = Spec("random_episodes", int, description="further episodes, of random actions", low=0, high=10**7)


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_policy_options(parser, episodes=100)
    parser.add_argument("--dataset", required=True, metavar="ID", help="a new Minari id, such as fetch/push-v0")
    parser.add_argument("--noise", default=0, metavar="X", help=_NOISE.description)
    parser.add_argument("--random-episodes", default=0, metavar="N", help=_RANDOM_EPISODES.description)
    options = parser.parse_args(arguments)
    if launched_rank() > 0:
        return
    noise = _NOISE.parse(options.noise)
    count = EPISODES.parse(options.episodes)
    seed = SEED.parse(options.seed)
    # Training seeds: a policy that learns from these episodes is never evaluated on them.
    seeds = episode_seeds(count + _RANDOM_EPISODES.parse(options.random_episodes), seed, Purpose.TRAINING)
    require_new(options.dataset)
    alone = Communicator()
    policy, task = open_trained(options.policy, ranks=alone, **task_options(options))
    with contextlib.closing(task):
        fit.require(task, "her record", images=True)
        seen: list[list[Any]] = []  # each episode's observations
        envs = task.one_instance(Watched(task.env, lambda observation: seen[-1].append(copy.deepcopy(observation))))
        rng = stream(seed, Purpose.EXPLORATION)
        actions = task.action_spec

        def noisy(observations: Observations) -> np.ndarray:
            chosen = policy.choose(observations)
            if actions.discrete:
                return actions.sample(rng) if rng.random() < noise else chosen
            moves = rng.normal(0, noise, chosen.shape) * (actions.high - actions.low) / 2
            return (chosen + moves).clip(*actions).astype(chosen.dtype)

        episodes = []
        for number, own in enumerate(seeds):
            policy.reset()
            seen.append([])
            episodes += play(envs, [own], task.horizon, noisy if number < count else lambda _: actions.sample(rng))
        algorithm = str(policy.origin.get("algo"))
        period = task.period or policy.period
        with stops_calling(interrupt):
            folder = write_dataset(options.dataset, task, episodes, seen, algorithm, period)
    alone.note(f"Saved {options.dataset} in {folder}: {outcome([episode.success[-1] for episode in episodes])}")
