"""Scripts for each job. They have the actions and the observations of a policy, and nothing more."""

import collections
from typing import NamedTuple

import numpy as np

from her.arms.drafting.parts import carried
from her.arms.model.kinematics import shortened
from her.arms.task.pushing import clear_radius
from her.arms.task.scene import Scene
from her.arms.task.simulator import ArmSimulator
from her.planners.carry import Carry

_UP = np.array([0, 0, 1.0])
_GAIN = 0.6  # of the way to its aim, in a period; smoothed targets would overshoot with more
_STAY = 3  # periods for which a success must last


class Outcome(NamedTuple):
    solved: np.ndarray  # for each episode
    periods: np.ndarray  # that it took
    hits: collections.Counter[tuple[str, ...]]  # pairs of bodies, apart from the object, that touched in the failures


class Reach:
    """Plays one episode for each seed. A subclass says where the effector goes."""

    _WAIT = 4  # periods in which it learns how far the arm sags

    def __init__(self, scene: Scene, seeds: list[int]) -> None:
        self.scene, self.size, self.count = scene, scene.size, len(seeds)
        self.simulator = ArmSimulator(scene, self.count)
        self.seen = self.simulator.reset(seeds)
        self.grip = np.ones(self.count)
        self.goal = self.simulator.goals[:, :3]
        self._arm, self._hand = (
            carried(scene.model, [scene.model.jnt_bodyid[scene.anatomy.joints[end]]]) for end in (0, -1)
        )

    def aims(self) -> np.ndarray:
        return self.goal

    def play(self, seconds: float = 10) -> Outcome:
        control, rows = self.simulator.control, np.arange(self.count)
        self.object = self.seen["achieved_goal"][:, :3].copy()
        streak, periods = np.zeros((2, self.count), int)
        hits: list[set[tuple[str, ...]]] = [set() for _ in rows]
        for period in range(round(seconds / self.scene.task.period)):
            self.effector = self.seen["observation"][:, :3]
            self.object += 0.6 * (self.seen["achieved_goal"][:, :3] - self.object)  # which smooths the tracker's noise
            commanded = control.chain.positions(control.commanded)
            if period <= self._WAIT:
                sag = commanded - self.effector
            self.target = commanded - sag
            moves = _GAIN * (self.aims() - self.target) if period >= self._WAIT else 0 * commanded
            moves = shortened(moves / control.effector_step, 1)
            actions = np.column_stack([moves, self.grip])[:, : control.action_size]
            step = self.simulator.step(actions[rows], rows)
            for key, values in step.observations.items():
                self.seen[key][rows] = values
            streak[rows], periods[rows] = (streak[rows] + 1) * step.success, period + 1 - self._WAIT - _STAY
            for row in rows[:: 1 if period % 10 == 0 else len(rows)]:
                hits[row] |= self._touching(row)
            if not len(rows := rows[streak[rows] < _STAY]):
                break
        return Outcome(
            streak >= _STAY, periods, collections.Counter(pair for row in rows for pair in sorted(hits[row]))
        )

    def _touching(self, row: int) -> set[tuple[str, ...]]:
        model, scene = self.scene.model, self.scene
        pairs = np.unique(model.geom_bodyid[self.simulator.copies[row].data.contact.geom], axis=0)
        pairs = pairs[np.isin(pairs, self._arm).any(1) & ~np.isin(pairs, self._hand).all(1)]
        pairs = pairs[~np.isin(model.body_rootid[pairs], scene.bodies).any(1)]
        return {tuple(model.body(body).name for body in pair) for pair in pairs}


class Push(Reach):
    """Goes over the object to get behind it, and pushes. It starts again if the object slips aside."""

    def __init__(self, scene: Scene, seeds: list[int]) -> None:
        super().__init__(scene, seeds)
        self._clear = 0.85 * self.size + 1.2 * scene.layout.tip[0]  # between their middles, at any yaw
        self._pushing = np.zeros(self.count, bool)

    def aims(self) -> np.ndarray:
        flat, size = 1 - _UP, self.size
        left = np.linalg.norm((self.goal - self.object) * flat, axis=1, keepdims=True)
        way = (self.goal - self.object) * flat / np.maximum(left, 1e-9)
        offset, height = (self.effector - self.object) * flat, self.effector[:, 2] - self.goal[:, 2]
        back = -(offset * way).sum(1, keepdims=True)
        aside = np.linalg.norm(offset + back * way, axis=1)
        low, high = np.array(self.scene.layout.workspace)
        behind = (self.object * flat + self.goal * _UP - self._clear * way).clip(low, high)
        there = np.linalg.norm((self.effector - behind) * flat, axis=1) < 0.3 * size
        self._pushing = (self._pushing | (there & (height < 0.3 * self.scene.height))) & (
            aside < 0.7 * back[:, 0] + 0.1 * size
        )
        ahead = np.minimum(0.6 * left, 0.8 * size) * (left > 0.4 * self.scene.task.tolerance)
        pushed = self.object * flat + self.goal * _UP - (back - ahead) * way
        blocked = (back[:, 0] < 0.8 * self._clear) & (height < self.scene.height)
        over = np.where(blocked[:, None], self.target, behind) * flat + (self.goal + 1.4 * self.scene.height) * _UP
        return np.where(self._pushing[:, None], pushed, np.where(there[:, None], behind, over))


class PushLevel(Reach):
    """Goes round the object to get behind it, and pushes. It goes round again if the object slips aside."""

    _WAIT = 0  # control moves a pushing hand from the start

    def __init__(self, scene: Scene, seeds: list[int]) -> None:
        super().__init__(scene, seeds)
        self._clear = 1.4 * clear_radius(scene.layout)
        self._pushing = np.zeros(self.count, bool)

    def aims(self) -> np.ndarray:
        here, hand, goal = (own[:, 0] + 1j * own[:, 1] for own in (self.object, self.effector, self.goal))
        left, way = abs(goal - here), np.exp(1j * np.angle(goal - here))
        behind = (here - hand) / way  # its angle is how far round the hand still has to go
        self._pushing = abs(np.angle(behind)) < np.where(self._pushing, 0.6, 0.25)
        ahead = np.minimum(0.6 * left, 0.8 * self.size) * (left > 0.4 * self.scene.task.tolerance)
        left_round = np.angle(behind) - np.angle(behind).clip(-0.7, 0.7) * (abs(behind) > 0.7 * self._clear)
        aims = here - way * np.where(self._pushing, behind.real - ahead, self._clear * np.exp(1j * left_round))
        return np.column_stack([aims.real, aims.imag, self.target[:, 2]])


class Pick(Reach):
    """Goes over the object, comes down, closes, lifts it and carries it."""

    _LONGEST = np.array([2, 2, 0.6, 0.3, np.inf])  # seconds of each of those
    _RISE = 0.7  # sizes

    def __init__(self, scene: Scene, seeds: list[int]) -> None:
        super().__init__(scene, seeds)
        self.shifts = np.zeros((self.count, 3))  # from the effector to where the object is to be
        self.openings = np.ones(self.count)
        self._phase, self._spent = np.zeros((2, self.count), int)
        self._place = self.seen["achieved_goal"][:, :3].copy()

    def aims(self) -> np.ndarray:
        phase, size = self._phase, self.scene.height
        self._place += 0.3 * (self.object - self._place) * (phase == 0)[:, None]
        grasp = self._place - self.shifts
        carry = self.carried() + (self.effector - self.object).clip(-size, size)
        aims = np.stack([grasp + 1.5 * size * _UP, grasp, grasp, grasp + self._RISE * size * _UP, carry])[
            phase, np.arange(self.count)
        ]
        there = (np.linalg.norm(aims - self.effector, axis=1) < 0.2 * size) & (phase < 2)
        self._spent += 1
        done = there | (self._spent * self.scene.task.period >= self._LONGEST[phase])
        self._phase, self._spent = phase + done, self._spent * ~done
        self.grip = np.where(self._phase < 2, 2 * self.openings - 1, -1)
        return aims

    def carried(self) -> np.ndarray:
        """Where the object that it holds is to go next."""
        return self.goal


class Place(Pick):
    """Picks the object, takes it over its seat and down, lets go, and draws back."""

    def __init__(self, scene: Scene, seeds: list[int]) -> None:
        super().__init__(scene, seeds)
        self._planner = Carry(list(scene.carry_heights.values()), 0.4 * scene.task.tolerance, lets_go=False)
        self._seat, self._down = self.seen["desired_goal"][:, :3].copy(), np.zeros(self.count, int)

    def carried(self) -> np.ndarray:
        self._seat += 0.3 * (self.seen["desired_goal"][:, :3] - self._seat)
        return self._planner.next_goals(np, self.object, self._seat)

    def aims(self) -> np.ndarray:
        aims = super().aims()
        self._down += (self._down > 0) | (np.linalg.norm(self.object - self._seat, axis=1) < 0.3 * self.scene.height)
        self.grip = np.where(self._down > 2, 1, self.grip)
        return np.where((self._down > 2)[:, None], self.target + self.size * _UP * (self._down > 8)[:, None], aims)


class Open(Pick):
    """Grips the handle, and leads it along its way."""

    _RISE = 0

    def carried(self) -> np.ndarray:
        (handle,) = self.scene.layout.handles.values()
        way = handle.poses(np.linspace(handle.limits[0], handle.limits[1], 200))[:, :3]
        here, there = (np.linalg.norm(way - own[:, None], axis=2).argmin(1) for own in (self.object, self.goal))
        ahead = int(np.ceil(0.5 * self.size / np.linalg.norm(way[1] - way[0])))
        return way[here + (there - here).clip(-ahead, ahead)]
