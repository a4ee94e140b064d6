"""Measures a task's hand, for gentle control: where it may not go, how it squeezes, and how it turns."""

import copy
import dataclasses
from typing import Any

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.model.anatomy import Anatomy, solid_geoms
from her.arms.model.bench import Bench
from her.arms.model.shapes import balls
from her.arms.task.goals import turned
from her.arms.task.layout import Gripper, Wrist

_DIRECTIONS = 150
_LEVERAGE = 1.25  # an object sits behind the fingertips, where a hinged jaw presses harder
_LEAST_SQUEEZE = 0.15  # of the travel; with less, a servo's play would drop the object
_ELBOW_ROOM = 0.05  # of the reach, for a hand that is turned or that overshoots
_YAWS = np.arange(-12, 13) * np.pi / 16
_FOLLOWS = np.cos(0.15)


class HandShape:
    def __init__(self, anatomy: Anatomy, gripper: Gripper | None, positions: np.ndarray) -> None:
        """`positions` are the whole model's."""
        self._anatomy, self._gripper, self._ready = anatomy, gripper, positions[anatomy.addresses]
        model, geoms = anatomy.model, solid_geoms(anatomy.model, anatomy.hand)
        states = [mujoco.MjData(model)]
        states[0].qpos = positions
        mujoco.mj_kinematics(model, states[0])
        if gripper:
            bench = Bench(model, geoms, positions, gripper.ends)
            states = [bench.moved(targets) for targets in zip(*gripper.ends.values(), strict=True)]
        self._open = states[-1]
        self._states = [self._local(data, geoms) for data in states]  # closed, and open
        self._axes = anatomy.chain.linearised(self._ready[None])[1][0]

    def outermost(self) -> list[list[float]]:
        """The balls that can be its lowest, in the effector's frame."""
        every = np.concatenate([*self._states, np.zeros((1, 4))])
        ways = np.random.default_rng(0).normal(size=(_DIRECTIONS, 3)) * 0.5 - self._axes[2]
        ways /= np.linalg.norm(ways, axis=1, keepdims=True)
        return every[np.unique((ways @ every[:, :3].T + every[:, 3]).argmax(1))].round(5).tolist()

    def droop(self) -> float:
        """How far the arm's weight pulls the effector below its target."""
        anatomy, model, data = self._anatomy, self._anatomy.model, copy.copy(self._open)
        data.qpos[anatomy.addresses], data.qvel = self._ready, 0
        mujoco.mj_forward(model, data)
        loads = (data.qfrc_gravcomp - data.qfrc_bias)[model.jnt_dofadr[anatomy.joints]]
        gears = model.actuator_gear[model.actuator_outadr[anatomy.actuators], 0]
        sagged = self._ready + loads / (-model.actuator_biasprm[anatomy.actuators, 1] * gears**2)
        return max(float(-np.diff(anatomy.chain.positions(np.array([self._ready, sagged]))[:, 2])[0]), 0)

    def tip(self, height: float) -> list[float]:
        """The mean and the largest radius of the closed hand, from its lowest point up to this height."""
        every = np.concatenate([self._states[0], np.zeros((1, 4))])
        points, radii = every[:, :3] @ self._axes.T, every[:, 3]
        low = points[:, 2] - radii <= (points[:, 2] - radii).min() + height
        ways = turned(np.array([1.0, 0, 0]), np.arange(16) * np.pi / 8)
        reaches = (ways @ points[low].T + radii[low]).max(1)
        return [round(float(reaches.mean()), 5), round(float(reaches.max()), 5)]

    def limit_squeeze(self, force: float, depth: float) -> Gripper:
        """Limits the model's actuators, so that fingers which grip this deep press with no more than the force."""
        model, gripper = self._anatomy.model, self._gripper
        assert gripper
        tips = self._tips(depth)
        closed, opened = (np.ptp(state[tips, :3] @ self._across(depth)) for state in self._states)
        squeeze = _LEAST_SQUEEZE
        for name, ends in gripper.ends.items():
            own = model.actuator(name)
            travel = abs(ends[1] - ends[0]) / abs(
                servos.ratio(model, own.id) / model.actuator_gear[model.actuator_outadr[own.id], 0]
            )
            # The work that the actuators do over their travel is that of the force over the fingertips' gap.
            most = force / _LEVERAGE * max(opened - closed, 1e-3) / travel / len(gripper.ends)
            stalled = -own.biasprm[1] * travel
            before = min(np.abs(own.forcerange).max(), stalled) if own.forcelimited[0] else stalled
            # The limit stands for a target that stays near. It must not slow fingers that move freely.
            dofs, share = model.jnt_dofadr[[*servos.driven_joints(model, own.id)]], min(most / before, 1)
            stable = np.minimum(model.dof_armature[dofs], -own.biasprm[1] * model.opt.timestep**2)
            model.dof_damping[dofs] *= share
            model.dof_armature[dofs] = np.maximum(share * model.dof_armature[dofs], stable)
            own.forcerange = own.forcerange.clip(-most, most) if own.forcelimited[0] else [-most, most]
            own.forcelimited = True
            squeeze = max(squeeze, most / stalled)
        return dataclasses.replace(gripper, squeeze=float(squeeze))

    def wrist(self, depth: float, grips: dict[str, list[list[float]]]) -> Wrist | None:
        """None if the arm cannot turn its hand by a quarter of a turn, over the middle of the work."""
        chain, ready = self._anatomy.chain, self._ready[None]
        own, world = chain.held(self._ready)
        point, limits = chain.positions(ready), []
        for yaws in (_YAWS[_YAWS <= 0][::-1], _YAWS[_YAWS >= 0]):
            joints, reached = ready, 0.0
            for yaw in yaws:
                joints = chain.solve(joints, point, (own, turned(world, yaw)), steps=8)
                if (chain.linearised(joints)[1][0].T * turned(2 * world, yaw)).sum(1).min() < _FOLLOWS:
                    break
                reached = float(yaw)
            limits.append(reached)
        x, y, _ = self._axes @ self._across(depth)
        return Wrist(limits, float(np.arctan2(y, x)), grips) if np.ptp(limits) > 1.5 else None

    def keep_out(self, places: np.ndarray) -> list[float]:
        """The upright cylinder around the base in which the hand would hit the arm. It holds none of these places."""
        anatomy, chain, model = self._anatomy, self._anatomy.chain, self._anatomy.model
        data, base, directions = copy.copy(self._open), anatomy.base[:2], chain.held(self._ready)
        own = model.body_rootid[model.geom_bodyid] == model.body_rootid[anatomy.hand]
        in_hand = np.isin(np.arange(model.ngeom), solid_geoms(model, anatomy.hand))
        (home,), radius = chain.positions(self._ready[None]), 0.0
        for height in (places[:, 2].min(), home[2], places[:, 2].max()):
            joints = self._ready[None]
            for place in np.linspace(home[:2], base, 25):
                data.qpos[anatomy.addresses] = joints = chain.solve(
                    joints, np.append(place, height), directions, steps=4
                )
                mujoco.mj_kinematics(model, data)
                mujoco.mj_collision(model, data)
                pairs = data.contact.geom
                if (in_hand[pairs] & (own & ~in_hand)[pairs[:, ::-1]]).any():
                    radius = max(radius, float(np.linalg.norm(place - base)) + _ELBOW_ROOM * anatomy.reach)
                    break
        radius = min(radius, float(np.linalg.norm(places[:, :2] - base, axis=1).min()))
        return [*base.tolist(), radius] if radius else []

    def _local(self, data: Any, geoms: np.ndarray) -> np.ndarray:
        anatomy = self._anatomy
        (point,), (axes,), _ = anatomy.chain.linearised(data.qpos[None, anatomy.addresses])
        own = balls(anatomy.model, data, geoms)
        return np.column_stack([(own[:, :3] - point) @ axes, own[:, 3]])

    def _tips(self, depth: float) -> np.ndarray:
        along = self._states[0][:, :3] @ self._anatomy.tool_direction()
        return along >= along.max() - depth

    def _across(self, depth: float) -> np.ndarray:
        """The direction in which the fingertips part."""
        moves = (self._states[1] - self._states[0])[self._tips(depth), :3]
        moves -= np.outer(moves @ self._axes[2], self._axes[2])
        move = moves[np.linalg.norm(moves, axis=1).argmax()]
        return move / max(float(np.linalg.norm(move)), 1e-9)
