"""Measures the end of an arm: where its tip is, and how its fingers part."""

from typing import Any

import mujoco
import numpy as np
from scipy.spatial.distance import pdist

from her.arms.drafting.mending import actuators_on
from her.arms.drafting.parts import Arm, carried, joints_of, own_geoms, surface
from her.arms.model import servos
from her.arms.model.anatomy import solid_geoms
from her.arms.model.bench import Bench

_SHARES = np.array([0, 0.15, 0.3, 0.6, 1])  # of the gripper's travel, at which it is measured
_STUCK = 0.2  # of that travel
_LAG = 0.15  # seconds. Slower fingers seldom close while a policy explores.


class Hand:
    """Points and directions are in the frame of the hand's body."""

    def __init__(self, model: Any, arm: Arm, rest: np.ndarray) -> None:
        self.model, self.arm = model, arm
        self._geoms = solid_geoms(model, arm.hand)
        joints = joints_of(model, carried(model, arm.fingers))
        own = [one for one in actuators_on(model, joints) if servos.is_servo(model, one)]
        ends = {model.actuator(one).name: _travel(model, one) for one in own}
        self.ends = {name: own for name, own in ends.items() if np.ptp(own)}  # closed, and open
        self.sticks, self.width = False, 0.0
        self.half_open = rest.copy()
        closed = mujoco.MjData(model)
        closed.qpos = rest
        mujoco.mj_kinematics(model, closed)
        if self.ends:
            bench = Bench(model, self._geoms, rest, self.ends)
            self.half_open[model.jnt_qposadr[joints]] = bench.half_open.qpos[model.jnt_qposadr[joints]]
            closed = self._measure(bench) or closed
        self.outline = self._points(closed, self._geoms)
        self.forward = self._forward(closed)

    def tip(self, depth: float) -> tuple[np.ndarray, float]:
        """The middle of the closed hand at this depth behind its end, and the hand's width up to there."""
        along = self.outline @ self.forward
        near = self.outline[along >= along.max() - depth]
        side = np.cross(self.forward, np.eye(3)[np.abs(self.forward).argmin()])
        sides = np.array([side, np.cross(self.forward, side)]) / np.linalg.norm(side)
        low, high = (near @ sides.T).min(0), (near @ sides.T).max(0)
        return (low + high) / 2 @ sides + (along.max() - depth) * self.forward, float((high - low).max())

    def opening(self, gap: float) -> float:
        """The share of its travel at which the fingertips are this far apart."""
        return float(np.interp(gap, self._gaps, _SHARES))

    def between(self, gap: float, depth: float) -> np.ndarray:
        """The point midway between the fingertips when they are this far apart, at this depth behind their ends."""
        middle = np.array([np.interp(gap, self._gaps, axis) for axis in self._middles.T])
        return middle + (self.tip(depth)[0] - middle) @ self.forward * self.forward

    def _points(self, data: Any, geoms: np.ndarray) -> np.ndarray:
        body = data.body(self.arm.hand)
        return (surface(self.model, data, geoms) - body.xpos) @ body.xmat.reshape(3, 3)

    def _forward(self, data: Any) -> np.ndarray:
        """Away from the last joint, and along its axis if that is a roll."""
        model, body = self.model, data.body(self.arm.hand)
        joints = joints_of(model, self.arm.links)
        anchors = (data.xanchor[joints[::-1]] - body.xpos) @ body.xmat.reshape(3, 3)
        middle = (self.outline.min(0) + self.outline.max(0)) / 2 if len(self.outline) else anchors[0]
        least = 0.25 * np.ptp(self.outline, axis=0).max() if len(self.outline) else 1e-6
        axis = model.jnt_axis[joints[-1]]
        away = next((middle - anchor for anchor in anchors if np.linalg.norm(middle - anchor) > least), axis)
        away = away / np.linalg.norm(away)
        return np.sign(away @ axis) * axis if abs(away @ axis) > 0.5 else away

    def _measure(self, bench: Bench) -> Any:
        """Orders the ends of each actuator so that the fingertips part the most. Returns the closed state."""
        model, arm = self.model, self.arm
        fingers = [solid_geoms(model, finger) for finger in arm.fingers]
        fingers = [geoms for geoms in fingers + [own_geoms(model, arm.hand)] * (len(fingers) == 1) if len(geoms)]
        if len(fingers) < 2:
            return None
        wrist = model.jnt_pos[model.body_jntadr[arm.hand]]
        spans = [np.linalg.norm(self._points(bench.half_open, geoms) - wrist, axis=1) for geoms in fingers]
        # The short branches of a linkage end well before the two fingertips.
        shortest = 0.9 * sorted(span.max() for span in spans)[-2]
        pads = [
            (geoms, span >= span.max() - 0.15 * np.ptp(span))
            for geoms, span in zip(fingers, spans, strict=True)
            if span.max() >= shortest
        ]

        def tips(data: Any) -> np.ndarray:
            clouds = [self._points(data, geoms)[end] for geoms, end in pads]
            return np.array([(cloud.min(0) + cloud.max(0)) / 2 for cloud in clouds])

        def parting(ends: dict[str, np.ndarray]) -> float:
            first, last = (pdist(tips(bench.moved(one))).mean() for one in zip(*ends.values(), strict=True))
            return float(last - first)

        best = parting(self.ends)
        for name in list(self.ends)[1:]:
            other = self.ends | {name: self.ends[name][::-1]}
            if abs(parted := parting(other)) > abs(best):
                self.ends, best = other, parted
        self.ends = {name: ends[:: 1 if best >= 0 else -1] for name, ends in self.ends.items()}
        closed, opened = np.array([*self.ends.values()]).T
        for targets in (closed, opened):
            positions = bench.moved(targets, contacts=False).qpos
            reached = [servos.target_at(model, model.actuator(name).id, positions) for name in self.ends]
            self.sticks |= bool((np.abs(reached - targets) > _STUCK * np.abs(opened - closed)).any())
        for actuator in (model.actuator(name).id for name in self.ends):
            travel = np.ptp(model.jnt_range[servos.driven_joint(model, actuator)])
            self.sticks |= bool(0 < _STUCK * travel < servos.dead_band(model, actuator))
            self.sticks |= servos.lag(model, actuator) > _LAG
        states = [bench.moved(closed + share * (opened - closed)) for share in _SHARES]
        places = np.array([tips(state) for state in states])
        gaps = np.array([pdist(one).max() for one in places])
        self._gaps, self._middles = np.maximum.accumulate(gaps - gaps[0]), places.mean(1)
        self.width = float(self._gaps[-1])
        moves = places[2] - places[0]
        self.across = moves[np.linalg.norm(moves, axis=1).argmax()]  # the way in which a finger opens
        return states[0]


def _travel(model: Any, actuator: int) -> np.ndarray:
    """Its targets, without those past its joint's range, at which nothing more would move."""
    ends, joint = servos.target_range(model, actuator), model.actuator_trnid[actuator, 0]
    if model.actuator_trntype[actuator] or not model.jnt_limited[joint]:
        return ends
    held = [servos.target_at(model, actuator, np.full(model.nq, end)) for end in model.jnt_range[joint]]
    return ends.clip(min(held), max(held))
