import argparse

import gymnasium as gym

from her.policies.loading import shipped_success
from her.robots.ids import robot_ids


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.epilog = (
        "A shipped policy is named by its task, as in `her eval FetchPush-v4`. Any other goal task trains too, by "
        "its id or as module:Id. See docs/guides/own-task.md."
    )
    parser.parse_args(arguments)
    rates = shipped_success()
    ids = list(dict.fromkeys([*robot_ids(), *rates]))
    width = max(map(len, ids))
    print(f"{'id':{width}}  reward  steps an episode  shipped policy's success")
    for env_id in ids:
        spec = gym.spec(env_id)
        rate = f"{rates[env_id]:.3f}" if env_id in rates else ""
        print(f"{env_id:{width}}  {spec.kwargs['reward_type']:6}  {spec.max_episode_steps:<16}  {rate}".rstrip())
