"""A curriculum: goals start near the puck, and move away whenever the policy does well.

mpirun -n 2 python curriculum.py
"""

import gymnasium as gym

import her


class NearGoals(gym.Wrapper):
    """Moves the goal of puck.py towards the puck. At difficulty 1 the task is as it was."""

    difficulty = 0.25

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        task = self.unwrapped
        task.goal = task.position + self.difficulty * (task.goal - task.position)
        return observation | {"desired_goal": task.goal}, info


def curriculum(progress):
    # The level lives in metrics.csv, so a resumed run goes on from it.
    level = progress.history[-1]["next_difficulty"] if progress.history else NearGoals.difficulty
    if progress.metrics["success_rate"] >= 0.9:
        if level == 1:
            progress.stop()
        level = min(2 * level, 1)
    progress.log("next_difficulty", level)
    progress.set_task(difficulty=level)


if __name__ == "__main__":
    config = her.Config(env="puck:Puck-v0", out="runs/curriculum", wrapper=NearGoals, steps=20_000, eval_every=1000)
    her.train(config, callback=curriculum)
