"""Plays exploring episodes."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from her.agents.hindsight.aid import Aid
from her.agents.hindsight.explorers import GaussianNoise, Moment
from her.agents.hindsight.parts import Parts
from her.envs.rollout import Episode, Lockstep, play
from her.envs.task import Task
from her.policies.goal_policy import GoalPolicy
from her.policies.observations import Observations


def collect(
    task: Task,
    policy: GoalPolicy,
    parts: Parts,
    seeds: list[int],
    steps: int,
    rng: np.random.Generator,
    referees: Sequence[Aid] | None,
) -> list[Episode]:
    """`steps` are the run's, before these episodes. With `referees`, they are a match: each heads for its own goal,
    and those aids say when it is given up.
    """
    lockstep = Lockstep()
    history = parts.columns.history_layout
    memory = np.zeros((len(seeds), history.memory_size if history else 0), np.float32)
    settings = parts.settings
    planners = parts.planners()
    plans = [np.zeros((len(seeds), planner.memory_size if planner else 0), np.float32) for planner in planners]

    def explore(moment: Moment, past: np.ndarray | None) -> np.ndarray:
        for aid, planner, plan in zip(parts.aids, planners, plans, strict=True):
            if referees is None and (goals := aid.aim(moment, rng)) is not None:
                goals = goals.reshape(moment.observations["desired_goal"].shape)
                moment = moment._replace(observations=moment.observations | {"desired_goal": goals})
            if planner:
                rows = moment.episodes
                observations, plan[rows] = planner.lead(np, moment.observations, plan[rows] * (moment.time > 0))
                moment = moment._replace(observations=observations)
        for aid in parts.aids:
            if (actions := aid.take_over(moment, rng)) is not None:
                return actions
        inputs = policy.normalised(moment.observations, past)
        inputs = np.concatenate([inputs, np.zeros((len(inputs), parts.aid_inputs), np.float32)], 1)
        for aid in parts.aids:
            aid.guide(inputs[:, -parts.layout.input_size :], moment, rng)  # any images' features come before these
        raw, log_std = policy.outputs(inputs)
        actions = np.tanh(rng.normal(raw, np.exp(log_std)) if log_std.size else raw)
        actions = policy.out_of_frame(moment.observations, actions)
        # A stochastic actor explores by its own spread.
        noise = 0 if log_std.size else settings.noise_after(steps)
        explorer = parts.explorer or GaussianNoise(noise, settings.random_actions)
        actions = explorer(actions, moment, rng)
        for aid in parts.aids:
            aid.steer(actions, moment, rng)
        return actions

    def choose(observations: Observations) -> np.ndarray:
        running = lockstep.running
        moment = Moment(observations, running, lockstep.time, steps, np.take(lockstep.seeds, running))
        verdicts = (aid.gives_up(moment) for aid in referees or parts.aids)
        lockstep.given_up = functools.reduce(operator.or_, verdicts, False)
        if not history:
            return explore(moment, None)
        reading = policy.reading(observations)
        past = history.recall(memory[running] * (lockstep.time > 0), reading)
        actions = explore(moment, past)
        memory[running] = history.remember(past, reading, actions)
        return actions

    return play(task.envs, seeds, task.horizon, choose, policy.to_task_units, lockstep)
