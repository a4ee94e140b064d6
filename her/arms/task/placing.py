"""Draws an episode's start and its goal."""

from typing import Any

import mujoco
import numpy as np

from her.arms.task.conduct import Contacts
from her.arms.task.goals import yaws
from her.arms.task.scene import Scene
from her.errors import InputError

_TRIES = 10_000  # to place the objects clear of everything, and away from their goals
_PENETRATION = 0.1  # as a share of an object's size
_ARM_STARTS = 64


def turn_by(quat: np.ndarray, yaw: float) -> None:
    """About the vertical, in place."""
    mujoco.mju_mulQuat(quat, np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]), quat.copy())


class Placing:
    def __init__(self, scene: Scene, settled: np.ndarray, contacts: Contacts) -> None:
        """`settled` has the positions of the whole model."""
        self._scene, self._settled, self._contacts = scene, settled, contacts
        self._poses = scene.object_addresses[:, None] + np.arange(7)
        self._arm_starts = self._varied_starts() if scene.task.arm_start == "varied" else None

    def place(self, data: Any, rng: np.random.Generator) -> np.ndarray:
        """Moves what varies, and returns the goal."""
        for _ in range(_TRIES):
            if not isinstance(outcome := self.try_placing(data, rng), str):
                return outcome
        raise InputError(outcome)

    def try_placing(self, data: Any, rng: np.random.Generator) -> np.ndarray | str:
        """Draws all once. Returns the goal, or else why that draw will not do."""
        scene, task, layout, anatomy = self._scene, self._scene.task, self._scene.layout, self._scene.anatomy
        if self._arm_starts is not None:
            data.qpos[anatomy.addresses] = joints = rng.choice(self._arm_starts)
            data.ctrl[anatomy.controls] = joints * anatomy.ratios
        for one, address in zip(task.object, self._poses, strict=True):
            data.qpos[address] = *rng.uniform(*one.start), *self._settled[address[3:]]
            if one.start_yaw:
                turn_by(data.qpos[address[3] :][:4], rng.uniform(*one.start_yaw) - yaws(self._settled[address[3:]]))
        for joint in task.joint:
            data.joint(joint.name).qpos = rng.uniform(*joint.start)
        mujoco.mj_kinematics(scene.model, data)
        if not task.goal and (obstacle := self._obstacle(data)):
            return obstacle
        (poses,) = scene.poses(data.qpos[None])
        given = {task.effector: rng.uniform(*task.goal)} if task.goal else {}
        for one, pose in zip(task.object, poses, strict=False):
            if not one.seat and one.name in layout.parts:
                given[one.name] = rng.uniform(*one.goal) if one.goal else pose[:3]
        for name, place in given.items():
            if obstacle := self._around(data, place):
                return f"{name}'s goal lies inside the obstacle {obstacle}. Move its region clear of that."
        gaps = [np.linalg.norm(a - b) for a in given.values() for b in given.values() if a is not b]
        for one in task.object:
            if one.goal_yaw and layout.symmetry:
                given[one.name] = np.append(given.get(one.name, np.zeros(3)), rng.uniform(*one.goal_yaw))
        given |= {one.name: layout.handles[one.name].place(rng.uniform(*one.goal)) for one in task.joint if one.goal}
        goal = scene.goals.desired(given, poses)
        if task.goal:
            return goal
        # An episode that began solved would flatter the success rate.
        start = scene.goals.achieved(poses[None], np.zeros((1, 3)))
        if (
            min(gaps, default=np.inf) > scene.size
            and scene.goals.margins(start, goal[None], scene.goals.seat_yaws(poses[None])) <= 0
        ):
            return goal
        return "The objects start within the tolerance of their goals, or their goals overlap. Widen the regions."

    def _obstacle(self, data: Any) -> str | None:
        """Says what an object or the arm starts inside of, if any does."""
        scene, model = self._scene, self._scene.model
        mujoco.mj_collision(model, data)
        for pair in data.contact.geom[data.contact.dist < -_PENETRATION * scene.height]:
            for own, other in (pair, pair[::-1]):
                if (body := model.body_rootid[model.geom_bodyid[own]]) in scene.bodies:
                    if model.body_rootid[model.geom_bodyid[other]] in scene.bodies:
                        return "The objects start inside each other. Widen their start regions, or use fewer."
                    name = model.geom(other).name or model.body(model.geom_bodyid[other]).name
                    name = "the table" if name == "world" else name
                    return f"{model.body(body).name} starts inside {name}. Raise or move its start region."
        if self._contacts.touch_obstacle(data):
            return "The arm or an object starts against an obstacle. Move the start regions clear of it."
        return None

    def _around(self, data: Any, place: np.ndarray) -> str | None:
        """The obstacle that an object at this place might touch, by the boxes around its geoms."""
        model, geoms = self._scene.model, self._scene.things.obstacles
        local = np.einsum("gij,gi->gj", data.geom_xmat[geoms].reshape(-1, 3, 3), place - data.geom_xpos[geoms])
        outside = (np.abs(local - model.geom_aabb[geoms, :3]) - model.geom_aabb[geoms, 3:]).clip(0)
        near = geoms[np.linalg.norm(outside, axis=1) < (self._scene.size or self._scene.task.tolerance) / 2]
        return model.body(model.geom_bodyid[near[0]]).name if len(near) else None

    def _varied_starts(self) -> np.ndarray:
        """Joint positions over where the work starts, in which the arm touches nothing new. The ready pose is one."""
        scene, anatomy, model, data = (
            self._scene,
            self._scene.anatomy,
            self._scene.model,
            mujoco.MjData(self._scene.model),
        )
        chain, ready = anatomy.chain, np.array(scene.layout.ready)
        starts = np.concatenate([own for name, own in scene.places.items() if name.endswith(("start", "the goal"))])
        low, high = starts.min(0) - scene.size / 2, starts.max(0) + scene.size / 2
        if scene.size:
            low[2], high[2] = starts[:, 2].max() + 1.3 * scene.height, scene.layout.workspace[1][2]
        points = np.random.default_rng(0).uniform(np.minimum(low, high), high, (_ARM_STARTS, 3))
        poses = np.vstack([ready, chain.solve(np.tile(ready, (len(points), 1)), points, chain.held(ready), steps=12)])
        data.qpos = self._settled
        data.qpos[scene.object_addresses + 2] += 100 + np.arange(len(scene.bodies))
        for joint in scene.task.joint:
            data.joint(joint.name).qpos = np.mean(joint.start)
        touches = []
        for pose in poses:
            data.qpos[anatomy.addresses] = pose
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            touches.append(self._contacts.arm[data.contact.geom].any(1).sum())
        return poses[np.equal(touches, min(touches))]
