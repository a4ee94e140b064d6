"""Far goals: the networks learn near goals only, and a map of the moves made so far leads from one to the next."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from her.agents.hindsight.aid import Setup
from her.agents.hindsight.explorers import Moment
from her.aids.landmarks import Landmarks
from her.envs.rollout import Episode
from her.policies.goal_policy import GoalPolicy
from her.policies.planners import TINY, Waypoints, nearest, squared_distances
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import GoalStrategy, Replay

_AHEAD = 3.0  # in spacings, along the route: how far a waypoint may be
_REACH = 4.0  # in length scales: how far a goal that is learnt from may be
_STRAIGHT = 0.85  # the least distance to a waypoint, as a share of the route to it
_BRISK = 0.125  # length scales in a step. This pace earns as much as a miss costs, and a faster one no more.
_SOON_SHARE = 0.5  # of hindsight goals, which are taken from the next few steps
_STRETCHED_SHARE = 0.7  # of hindsight goals, which are moved out to a waypoint's distance
_UNSEEN_WAY_BACK = 1.5  # times the cost of a move that has been made


class WaypointMap(Landmarks):
    SAVED = (*Landmarks.SAVED, "moves")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.moves = np.zeros((0, 0), bool)  # [from, to]: whether a step has led from one landmark to the other
        self.planner: Waypoints | None = None

    def observe(self, episodes: Sequence[Episode]) -> dict[str, float]:
        for path in self.cover(episodes):
            passed = nearest(self.points, path)
            self.moves[passed[:-1], passed[1:]] = True
        self.restored()
        return {"landmarks": len(self.points)}

    def renumber(self, numbers: np.ndarray) -> None:
        starts, ends = self.moves.nonzero()
        self.moves = np.zeros((len(self.points),) * 2, bool)
        self.moves[numbers[starts], numbers[ends]] = True

    def restored(self) -> None:
        if not len(self.points):
            return
        lengths = np.sqrt(squared_distances(self.points, self.points).clip(0))
        # A landmark with few neighbours lies by a wall or a corner, where a robot catches.
        neighbours = (self.moves | self.moves.T).sum(0).clip(1)
        cramped = (np.quantile(neighbours, 0.75) / neighbours).clip(1, 3)
        costs = lengths * np.where(self.moves, 1, _UNSEEN_WAY_BACK * self.moves.T) * cramped
        table = routes(next_landmarks(costs), lengths, _AHEAD * self.spacing)
        self.planner = Waypoints(self.points, table, _REACH * self.setup.settings.length_scale)

    def aim(self, moment: Moment, rng: np.random.Generator) -> np.ndarray | None:
        if not self.planner:
            return None
        return self.planner.next_goals(moment.flat("achieved_goal"), moment.flat("desired_goal"))

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """Pays for progress. A walking robot gets nowhere by chance, so hits alone would not teach it a gait."""
        columns = self.setup.columns
        before, after = (
            (rows[:, columns.desired] - rows[:, columns.achieved]).norm(dim=1) for rows in (samples.now, samples.after)
        )
        pace = (before - after) / (_BRISK * self.setup.settings.length_scale)
        samples.bonus = samples.bonus + pace.clamp(-2, 1)

    def finish(self, policy: GoalPolicy) -> GoalPolicy:
        return dataclasses.replace(policy, planner=self.planner)


def next_landmarks(costs: np.ndarray) -> np.ndarray:
    """[from, to]: the first landmark on the cheapest route, or `to` if there is none. A cost of 0 bars a move."""
    from scipy.sparse import csgraph, csr_array

    following = csgraph.dijkstra(csr_array(costs.T), return_predecessors=True)[1].T
    return np.where(following < 0, np.arange(len(costs)), following)


def routes(following: np.ndarray, lengths: np.ndarray, ahead: float) -> np.ndarray:
    """`Waypoints.routes`: each route is followed for this far, but not round a bend."""
    starts, ends = np.indices(lengths.shape)
    via = following
    walked = lengths[starts, via]
    going = via != ends
    while going.any():
        step = following[via, ends]
        walked = walked + lengths[via, step]
        going &= (walked <= ahead) & (lengths[starts, step] >= _STRAIGHT * walked)
        via = np.where(going, step, via)
        going &= via != ends
    return np.where(via == ends, -1, via).astype(np.int16)


class NearGoals(NamedTuple):
    """A goal strategy that keeps another's goals within reach."""

    strategy: GoalStrategy
    length_scale: float

    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        here = torch.as_tensor(replay.achieved(steps))
        later = np.ceil(replay.steps_left(steps) ** rng.random(len(steps))).astype(int)
        draws = torch.from_numpy(rng.random((3, len(steps), 1), np.float32)).to(here.device)
        soon, others = map(torch.as_tensor, (replay.achieved(steps, later), self.strategy(replay, steps, rng)))
        offsets = torch.where(draws[0] < _SOON_SHARE, soon, others) - here
        lengths = offsets.norm(dim=1, keepdim=True).clamp(min=TINY)
        factors = self.length_scale * (1 + (_REACH - 1) * draws[1]) / lengths
        return here + offsets * torch.where(draws[2] < _STRETCHED_SHARE, factors, factors.clamp(max=1))
