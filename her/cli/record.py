import argparse
import contextlib

from her.cli.options import add_policy_options, outcome, task_options
from her.engine.comm import Communicator, launched_rank
from her.envs import fit
from her.envs.batch import StockEnvs
from her.envs.rollout import play_policy
from her.replay.datasets import Recording, require_new, write_dataset
from her.run.evaluation import EPISODES, SEED
from her.run.trained import open_trained
from her.seeding import Purpose, episode_seeds


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_policy_options(parser, episodes=100)
    parser.add_argument("--dataset", required=True, metavar="ID", help="a new Minari id, such as fetch/push-v0")
    options = parser.parse_args(arguments)
    if launched_rank() > 0:
        return
    # Training seeds: a policy that learns from these episodes is never evaluated on them.
    seeds = episode_seeds(EPISODES.parse(options.episodes), SEED.parse(options.seed), Purpose.TRAINING)
    require_new(options.dataset)
    alone = Communicator()
    policy, task = open_trained(options.policy, ranks=alone, **task_options(options))
    with contextlib.closing(task):
        fit.require(task, "her record", images=True)
        recording = Recording(task.env)
        envs = StockEnvs(task.make, 1, task.observation_spec, recording)
        episodes = list(play_policy(policy, envs, seeds, task.horizon))
        folder = write_dataset(options.dataset, task, episodes, recording.seen, str(policy.origin.get("algo")))
    alone.note(f"Saved {options.dataset} in {folder}: {outcome([episode.success[-1] for episode in episodes])}")
