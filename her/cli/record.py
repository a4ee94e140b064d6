import argparse
import contextlib
import copy
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from her.cli.options import add_policy_options, outcome, task_options
from her.datasets import lerobot
from her.datasets.writing import require_new, write_dataset
from her.engine.comm import Communicator
from her.engine.ranks import launched_rank
from her.engine.seeding import Purpose, episode_seeds, stream
from her.engine.signals import interrupt, stops_calling
from her.envs import fit
from her.envs.batch import Watched
from her.envs.rendering import offscreen_backend
from her.envs.rollout import play
from her.errors import HerError, InputError
from her.evaluation.success import EPISODES, SEED
from her.evaluation.trained import open_trained
from her.policies.observations import Observations
from her.settings.fields import Spec

_NOISE = Spec("noise", float, description="Gaussian, in half action ranges; or the share of random choices", low=0)
_RANDOM_EPISODES = Spec("random_episodes", int, description="further episodes, of random actions", low=0, high=10**7)
_PATIENCE = 20  # failures in a row, after which a recording of successes is given up


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_policy_options(parser, episodes=100)
    parser.add_argument("--dataset", required=True, metavar="ID", help="a new id, such as fetch/push-v0")
    parser.add_argument("--format", choices=["minari", "lerobot"], default="minari", help="default: minari")
    parser.add_argument("--rig", type=Path, metavar="FILE.toml", help="for lerobot: your arm's zeros and webcam's view")
    parser.add_argument("--noise", default=0, metavar="X", help=_NOISE.description)
    parser.add_argument("--random-episodes", default=0, metavar="N", help=_RANDOM_EPISODES.description)
    options = parser.parse_args(arguments)
    if launched_rank() > 0:
        return
    count, seed = EPISODES.parse(options.episodes), SEED.parse(options.seed)
    (_film if options.format == "lerobot" else _record)(options, count, seed)


def _film(options: argparse.Namespace, count: int, seed: int) -> None:
    if options.noise or options.random_episodes:
        raise InputError("A LeRobot dataset holds only successes. Leave out --noise and --random-episodes.")
    lerobot.require_new(options.dataset)
    from her.arms.deploy.controller import Controller  # these import MuJoCo and OpenCV
    from her.arms.rig import recording, simulated
    from her.arms.rig.rig_file import Rig
    from her.arms.rig.workcell import Workcell

    alone, successes = Communicator(), []
    policy, task = open_trained(options.policy, ranks=alone, **task_options(options))
    with contextlib.closing(task):
        controller, cell = Controller(policy), Workcell(task.env)
        rate = lerobot.frame_rate(controller.period)
        rig = Rig.read(options.rig.expanduser(), cell) if options.rig else simulated.faultless_rig(cell)
        seeds = episode_seeds(_PATIENCE * count, seed, Purpose.TRAINING)
        films = recording.Recorder(controller, cell, rig).films(seeds, offscreen_backend())

        def successful() -> Iterator[Any]:
            for frames in films:
                successes.append(bool(frames))
                if successes[-_PATIENCE:] == [False] * _PATIENCE:
                    raise HerError(
                        f"The policy failed {_PATIENCE} times in a row, so nothing was saved. Train it more."
                    )
                if frames:
                    yield frames

        words = f"Move {' and '.join(cell.layout.parts)} to the goal."
        with contextlib.closing(films):
            folder = lerobot.write_dataset(
                options.dataset, itertools.islice(successful(), count), rate, words, rig.robot
            )
    alone.note(f"Saved {options.dataset} in {folder}: {count} successful episodes, of {len(successes)} played")


def _record(options: argparse.Namespace, count: int, seed: int) -> None:
    if options.rig:
        raise InputError("--rig is for --format lerobot. Add that, or leave it out.")
    noise = _NOISE.parse(options.noise)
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
