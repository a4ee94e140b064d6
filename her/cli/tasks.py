import argparse

import gymnasium as gym

from her.envs.lookup import robot_ids


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.epilog = "Any other goal task trains too, by its id or as module:Id. See docs/own-task.md."
    parser.parse_args(arguments)
    ids = robot_ids()
    width = max(map(len, ids))
    print(f"{'id':{width}}  reward  steps an episode")
    for env_id in ids:
        spec = gym.spec(env_id)
        print(f"{env_id:{width}}  {spec.kwargs['reward_type']:6}  {spec.max_episode_steps}")
