"""What the rig knows of a task file's arm and table.

A posture is the arm's joints in the model's radians, and last the gripper, from 0 (closed) to 1 (fully open).
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from her.arms.deploy.readings import read_goals
from her.arms.rig.poses import pose, unit
from her.arms.task.env import ArmEnv
from her.errors import InputError

_MARGIN = 0.015  # of the arm's reach, around each geom, for a path to count as clear
_RESTING_SPEED = 0.02
_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)


class Workcell:
    def __init__(self, env: Any) -> None:
        if not isinstance(env.unwrapped, ArmEnv):
            raise InputError("This command is for an arm from a task file. `her new` writes one for your arm's model.")
        self.env = env = env.unwrapped
        scene = env.scene
        self.model, self.layout, self.anatomy = env.model, scene.layout, scene.anatomy
        self.joints: list[str] = self.layout.joints
        self.objects: list[str] = self.layout.objects
        self.chain = self.anatomy.chain
        self.base, self.reach = self.anatomy.base, self.anatomy.reach
        self.tolerance, self.horizon = scene.task.tolerance, scene.task.horizon
        for name in self.joints:
            if self.model.joint(name).type[0] == _SLIDE:
                raise InputError(f"{name} is a slide, and LeRobot's arms have only hinges. Use her.Controller instead.")
        low, high = np.array(self.layout.workspace)
        self.table = float(min(low[2], self.base[2]) if self.layout.table is None else self.layout.table)
        self.centre = np.array([*(low + high)[:2] / 2, self.table])
        # The model's axis that leads from the base to the work. An owner can lay a sheet along that by eye.
        self.forward = max(
            np.vstack([np.eye(3)[:2], -np.eye(3)[:2]]), key=lambda axis: axis @ (self.centre - self.base)
        )
        self.corners = np.concatenate(list(scene.places.values()))  # of where things start and end
        self.home = np.array(self.layout.ready)
        self.rest = env.data.qpos.copy()  # of the whole model
        self.free = {name: self.model.jnt_qposadr[self.model.body(name).jntadr[0]] for name in self.objects}
        self.jaws, self.fingers = None, {one.actuator: (one.closed, one.open) for one in scene.task.fingers}
        if gripper := scene.task.gripper:
            self.jaws = self.anatomy.jaws(gripper, self.emptied(self.home), self.fingers)
            self.fingers = {gripper: self.jaws.targets} | self.fingers

    def emptied(self, joints: np.ndarray) -> np.ndarray:
        """The whole model's positions, with the arm there and the objects far away."""
        positions = self.rest.copy()
        positions[self.anatomy.addresses] = joints
        for number, address in enumerate(self.free.values()):
            positions[address] += 100 + number  # to one side, since from above they would fall on the arm
        return positions

    def hands(self, joints: np.ndarray) -> np.ndarray:
        """The effector's pose for each row of joints."""
        return pose(*self.chain.linearised(joints)[:2])

    def skeleton(self, joints: np.ndarray) -> np.ndarray:
        """The places of the joints, and last of the effector."""
        (effector,) = self.chain.positions(joints[None])
        return np.vstack([self.chain.data.xanchor, effector])

    def pointing_at(self, places: np.ndarray) -> np.ndarray:
        """The joints that put the effector at each place, turned as it is at home."""
        return self.chain.solve(np.tile(self.home, (len(places), 1)), places, self.chain.held(self.home))

    def raised(self, posture: np.ndarray, height: float) -> np.ndarray:
        """The posture in which the effector has gone straight up to this height."""
        joints = posture[None, :-1]
        (place,) = self.chain.positions(joints)
        if place[2] >= height:
            return posture
        place[2] = height
        return np.append(self.chain.solve(joints, place, self.chain.held(joints[0])), posture[-1])

    def closing(self) -> np.ndarray | None:
        """The line along which the fingers close, in the effector's frame."""
        if not self.jaws:
            return None
        data = mujoco.MjData(self.model)
        data.qpos = self.emptied(self.home)
        mujoco.mj_kinematics(self.model, data)
        axis = data.xaxis[self.jaws.joint] @ self.hands(self.home[None])[0, :3, :3]
        slides = self.model.jnt_type[self.jaws.joint] == _SLIDE
        return axis if slides else unit(np.cross(axis, self.anatomy.tool_direction()))

    def is_clear(self, path: np.ndarray) -> bool:
        """Whether the arm stays off the table, the fixtures and itself, in each row of joints."""
        return all(self._near(joints) <= self._always_near for joints in path)

    def new_episode(self, seed: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Draws an episode of the task, and returns its goals as a Controller takes them. `given` ones replace them."""
        self.env.reset(seed=seed)
        layout, goals = self.layout, dict[str, Any]()
        for name, goal in zip(layout.parts, self.env.scene.goals.split(self.env.goal), strict=True):
            if handle := layout.handles.get(name):
                way = np.linspace(handle.limits[0], handle.limits[1], 1001)
                goals[name] = float(way[np.linalg.norm(handle.poses(way)[:, :3] - goal[:3], axis=1).argmin()])
            elif layout.symmetry:
                goals[name] = np.append(goal[:3], [np.cos(goal[-1] / 2), 0, 0, np.sin(goal[-1] / 2)]).tolist()
            elif name not in (*layout.seats, *layout.bases, *layout.staying):
                goals[name] = goal[:3].tolist()
        return goals | dict(given)

    def stage(self, model: Any, data: Any) -> None:
        """Gives another simulation the objects' places and the physics of that episode."""
        for name, values in self.env.simulator.copies[0].parameters.items():
            getattr(model, name)[:] = values
        for joint in (model.joint(one) for one in range(model.njnt)):
            if model.body_rootid[joint.bodyid[0]] != model.body_rootid[self.anatomy.body]:
                data.joint(joint.id).qpos, data.joint(joint.id).qvel = self.env.data.joint(joint.id).qpos, 0

    def is_met(self, data: Any, goals: Mapping[str, Any]) -> bool:
        """Whether that simulation truly meets the goals."""
        starts = {name: self.env.data.qpos[self.free[name] :][:3] for name in self.layout.staying}
        own, poses = self.env.scene.goals, self.env.scene.poses(data.qpos[None])
        goal = own.desired(starts | read_goals(self.layout, goals), poses[0])
        achieved = own.achieved(poses, self.chain.positions(data.qpos[None, self.anatomy.addresses]))
        holding = self.env.simulator.contacts.holding(data, _RESTING_SPEED)
        return bool(own.met(own.settled(achieved, poses), goal[None], own.seat_yaws(poses), [holding])[0])

    def touches_obstacle(self, data: Any) -> bool:
        return self.env.simulator.contacts.touch_obstacle(data)

    def floor_under(self, place: np.ndarray) -> float:
        """The height of the table, or of what is fixed on it there, such as the floor of a bin."""
        model, data = self._padded
        data.qpos, geom = self.emptied(self.home), np.zeros(1, np.int32)
        mujoco.mj_kinematics(model, data)
        depth = mujoco.mj_ray(model, data, np.ascontiguousarray(place), np.array([0.0, 0, -1]), None, True, -1, geom)
        is_fixed = depth >= 0 and not model.body_weldid[model.geom_bodyid[geom[0]]]
        return max(float(place[2] - depth), self.table) if is_fixed else self.table

    def readings(self, posture: np.ndarray) -> dict[str, float]:
        """What a Controller takes."""
        readings = dict(zip(self.joints, posture[:-1].tolist(), strict=True))
        if self.jaws:
            closed, opened = self.jaws.positions
            readings[self.model.joint(self.jaws.joint).name] = float(closed + posture[-1] * (opened - closed))
        return readings

    def posture(self, targets: Mapping[str, float]) -> np.ndarray:
        """From what a Controller gives."""
        joints = np.array([targets[name] for name in self.layout.actuators]) / self.layout.ratios
        shares = [(targets[name] - closed) / (opened - closed) for name, (closed, opened) in self.fingers.items()]
        return np.append(joints, shares[0] if shares else 0)

    @functools.cached_property
    def _padded(self) -> tuple[Any, Any]:
        model = copy.copy(self.model)
        model.geom_margin[:] = _MARGIN * self.reach
        return model, mujoco.MjData(model)

    @functools.cached_property
    def _always_near(self) -> set[tuple[int, ...]]:
        """Neighbouring links are near each other in any pose."""
        return self._near(self.raised(np.append(self.home, 0), self.table + 0.3 * self.reach)[:-1])

    def _near(self, joints: np.ndarray) -> set[tuple[int, ...]]:
        model, data = self._padded
        data.qpos = self.emptied(joints)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return set(map(tuple, np.sort(model.geom_bodyid[data.contact.geom]).tolist()))
