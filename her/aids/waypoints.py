"""Far goals: the networks learn near goals only, and a map of the moves made so far leads from one to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.needs import HINDSIGHT, OF_PLANNERS
from her.agents.hindsight.settings import HindsightSettings
from her.aids.landmarks import Landmarks
from her.calibrate.probe import Measurements
from her.envs.rollout import Episode
from her.goals.nearest import squared_distances
from her.goals.point import Point
from her.planners.waypoints import Waypoints
from her.replay.hindsight import Hindsight, Samples
from her.replay.view import GoalStrategy, Replay
from her.settings.fields import setting

_AHEAD = 3.0  # in spacings, along the route: how far a waypoint may be
_REACH = 4.0  # in length scales: how far a goal that is learnt from may be
_STRAIGHT = 0.85  # the least distance to a waypoint, as a share of the route to it
_BRISK = 0.125  # length scales in a step. This pace earns as much as a miss costs, and a faster one no more.
_SOON_SHARE = 0.5  # of hindsight goals, which are taken from the next few steps
_STRETCHED_SHARE = 0.7  # of hindsight goals, which are moved out to a waypoint's distance
_UNSEEN_WAY_BACK = 1.5  # times the cost of a move that has been made


class WaypointMap(Aid):
    SWITCH = "waypoints"
    USES = (Landmarks,)
    RIVAL = (("waypoints", False), ("frontier", False))  # a map misleads where walls move, or a vehicle cannot turn

    @dataclass(frozen=True)
    class Settings(HindsightSettings):
        waypoints: bool = setting(
            False,
            "far goals: learn near ones, and plan a route over what has been achieved",
            measured=True,
            needs=(*OF_PLANNERS, HINDSIGHT),
        )

        def kept(self) -> dict[str, Any]:
            """A policy that has followed waypoints knows near goals only."""
            return super().kept() | ({"waypoints": True} if self.waypoints else {})

    @classmethod
    def from_probe(cls, found: Measurements) -> dict[str, Any]:
        return {"waypoints": found.has_far_goals}

    @classmethod
    def recipe(cls, found: Measurements) -> dict[str, Any]:
        """The policy needs to see only a short way, and only where the next waypoint lies from here."""
        values = {"gamma": 0.96, "goal_input": "relative", "goal_noise": found.length_scale}
        return values | ({} if found.objects else {"real_goal_share": 0.0, "relabel_k": 1000.0})

    @classmethod
    def summary(cls, settings: Settings) -> str:
        return "waypoints"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.map = setup.find(Landmarks)
        self.planner: Waypoints | None = None

    def policy_planner(self) -> Waypoints | None:
        return self.planner

    def wrap_strategy(self, strategy: GoalStrategy) -> GoalStrategy:
        return NearGoals(strategy, self.setup.goal, self.setup.settings.length_scale)

    def observe(self, episodes: Sequence[Episode]) -> None:
        self.restored()

    def why_stalled(self) -> str:
        return (
            "It follows waypoints on a map of where it has been, and that map may not hold a way to its goals yet. "
            "A map also misleads where walls move, or where the robot cannot stop and turn. Give it more --steps, "
            "or try --waypoints false --frontier false."
        )

    def restored(self) -> None:
        points, moves = self.map.points, self.map.moves
        if not len(points):
            return
        lengths = np.sqrt(squared_distances(points, points).clip(0))
        # A landmark with few neighbours lies by a wall or a corner, where a robot catches.
        neighbours = (moves | moves.T).sum(0).clip(1)
        cramped = (np.quantile(neighbours, 0.75) / neighbours).clip(1, 3)
        costs = lengths * np.where(moves, 1, _UNSEEN_WAY_BACK * moves.T) * cramped
        table = routes(next_landmarks(costs), lengths, _AHEAD * self.map.spacing)
        self.planner = Waypoints(self.setup.goal, points, table, _REACH * self.setup.settings.length_scale)

    def edit(self, samples: Samples, hindsight: Hindsight, rng: np.random.Generator) -> None:
        """Pays for progress. A walking robot gets nowhere by chance, so hits alone would not teach it a gait."""
        columns, goal = self.setup.columns, self.setup.goal
        before, after = (
            goal.distance(rows[:, columns.achieved], rows[:, columns.desired]) for rows in (samples.now, samples.after)
        )
        pace = (before - after) / (_BRISK * self.setup.settings.length_scale)
        samples.bonus = samples.bonus + pace.clamp(-2, 1)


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
    goal: Point
    length_scale: float

    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        later = np.ceil(replay.steps_left(steps) ** rng.random(len(steps))).astype(int)
        goals = replay.achieved(steps), replay.achieved(steps, later)
        chances = rng.random((3, len(steps), self.goal.parts, 1), np.float32)
        here, soon, others = (
            self.goal.split(torch.as_tensor(one)) for one in (*goals, self.strategy(replay, steps, rng))
        )
        draws = torch.from_numpy(chances).to(here.device)
        most = self.length_scale * (1 + (_REACH - 1) * draws[1])
        wanted = torch.where(draws[0] < _SOON_SHARE, soon, others)
        return self.goal.near(here, wanted, most, most * (draws[2] < _STRETCHED_SHARE)).flatten(1)
