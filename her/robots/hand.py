"""All that knows the Shadow Hand."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.inputs.contacts import Contacts
from her.robots import kinematics
from her.robots.marks import Mark
from her.robots.robot import Robot, distance
from her.robots.simulator import Simulator

_NO_SENSORS = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
_FINGERS = ("first finger", "middle finger", "ring finger", "little finger", "thumb")
_BESIDE = (1.13, 0.8, 0.2)  # where the goal's orientation is shown, clear of the fingers


class Hand(Robot):
    undrawn_bodies = ("target",)
    viewed_from = 55, -35

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.holds_object = hasattr(env, "rotation_threshold")
        self.body_columns = [51, 57] if self.holds_object else None

    def scores(self, xp: Any, achieved: Any, goal: Any) -> tuple[Any, Any]:
        if not self.holds_object:
            return super().scores(xp, achieved, goal)
        env = self.env
        rotation, wanted = achieved[:, 3:], goal[:, 3:]
        if env.ignore_z_target_rotation:
            rotation = _quaternion(xp, *_euler_angles(xp, rotation)[:2], _euler_angles(xp, wanted)[2])
        cost = 2 * xp.arccos((rotation * wanted).sum(1).clip(-1.0, 1.0))
        success = cost < env.rotation_threshold
        if env.target_position != "ignore":
            gap = distance(xp, achieved[:, :3], goal[:, :3])
            cost = 10.0 * gap + cost
            success = success & (gap < env.distance_threshold)
        return success * 1.0 - 1.0 if env.reward_type == "sparse" else -cost, success

    def simulator(self) -> Simulator:
        return HandSimulator(self)

    def contacts(self) -> Contacts | None:
        """Both ends of each finger's last link."""
        from gymnasium_robotics.envs.shadow_dexterous_hand.reach import FINGERTIP_SITE_NAMES

        if not self.holds_object:
            return None
        model = self.env.model
        tips = [model.site(name) for name in FINGERTIP_SITE_NAMES]
        points = [(tip.bodyid[0], share * tip.pos) for share in (1, 0) for tip in tips]
        return kinematics.contacts(model, points, model.geom("object"))

    def marks(self) -> list[Mark]:
        env = self.env
        if not self.holds_object:
            goals, tips = (places.reshape(5, 3).tolist() for places in (env.goal, env._get_achieved_goal()))
            marks = []
            for finger, goal, tip in zip(_FINGERS, goals, tips, strict=True):
                marks.append(Mark(f"{finger}'s goal", "goal", goal, [0.022] * 3, handle="position"))
                marks.append(Mark(f"{finger}'s tip", "effector", tip, [0.008] * 3))
            return marks
        place, turn, body = env.goal[:3].tolist(), env.goal[3:].tolist(), env.model.body("object").id
        name = f"goal orientation, within {np.degrees(env.rotation_threshold):.0f}°"
        marks = [Mark(name, "goal", _BESIDE, body=body, orientation=turn, handle="orientation")]
        if env.target_position != "ignore":
            marks.append(Mark("goal", "goal", place, body=body, orientation=turn, handle="position"))
            marks.append(Mark("tolerance", "tolerance", place, [2 * env.distance_threshold] * 3))
        return marks

    def move_goal(self, name: str, position: Sequence[float], orientation: Sequence[float]) -> None:
        env = self.env
        goal = env.goal.copy()
        if not self.holds_object:
            goal.reshape(5, 3)[_FINGERS.index(name.removesuffix("'s goal"))] = position
        else:
            goal[:3] = position if name == "goal" else goal[:3]
            resting = {"z": [np.eye(4)[0]], "parallel": env.parallel_quats}.get(env.target_rotation)
            goal[3:] = _nearest_turn(np.array(orientation, float), resting) if resting else orientation
        env.goal = goal

    def at_goal(self) -> bool:
        return bool(self.env._is_success(self.observation()["achieved_goal"], self.env.goal))

    def readings(self) -> list[int]:
        """Its 24 angles and speeds come first. Any touch sensors follow the object's 13 numbers."""
        (width,) = self.env.observation_space["observation"].shape
        return [*range(48), *range(61, width if self.holds_object else 0)]

    def camera_view(self) -> dict[str, Any]:
        return {"distance": 0.35, "azimuth": 55.0, "elevation": -35.0, "lookat": [1.0, 0.88, 0.17]}


class HandSimulator(Simulator):
    def __init__(self, robot: Robot) -> None:
        from gymnasium_robotics.envs.shadow_dexterous_hand.reach import FINGERTIP_SITE_NAMES

        super().__init__(robot)
        env = robot.env
        model = self._model
        parts = [self._robot_qpos, self._robot_qvel]
        low, high = model.actuator_ctrlrange.T
        self._centre = (high + low) / 2.0
        self._reach = (high - low) / 2.0
        if hasattr(env, "rotation_threshold"):
            joint = model.joint("object:joint")
            parts += [self._at["qvel"][joint.dofadr[0] :][:6], self._at["qpos"][joint.qposadr[0] :][:7]]
        else:
            parts.append(self._at["site_xpos"][[model.site(name).id for name in FINGERTIP_SITE_NAMES]].ravel())
        self._achieved = slice(sum(map(len, parts[:-1])), sum(map(len, parts)))
        self._touch = getattr(env, "touch_get_obs", None)
        # Sensors never feed back into the physics, so they run only when a reading is observed.
        if self._touch:
            parts.append(self._at["sensordata"][env._touch_sensor_id])
        else:
            model.opt.disableflags |= _NO_SENSORS
        self._places = np.concatenate(parts)

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        model = self._model
        substeps = self._env.n_substeps
        # MuJoCo clamps controls to their range, as the stock task does beforehand.
        for data, control in zip(copies, self._centre + actions * self._reach, strict=True):
            data.ctrl = control
        for data in copies:
            if self._touch:
                model.opt.disableflags |= _NO_SENSORS
                mujoco.mj_step(model, data, substeps - 1)
                model.opt.disableflags &= ~_NO_SENSORS
            mujoco.mj_step(model, data, 1 if self._touch else substeps)

    def _observe(self, numbers: list[int]) -> tuple[np.ndarray, np.ndarray]:
        observation = self._gather(numbers, self._places)
        if self._touch == "boolean":
            observation[:, self._achieved.stop :] = observation[:, self._achieved.stop :] > 0.0
        return observation, observation[:, self._achieved]


def _nearest_turn(wanted: np.ndarray, resting: Sequence[np.ndarray]) -> np.ndarray:
    """The nearest orientation that is one of these, turned about the vertical."""
    # The turns of q about z are the unit quaternions in the plane of q and kq.
    planes = np.array([[(w, x, y, z), (-z, -y, x, w)] for w, x, y, z in resting])
    nearest = max((plane @ wanted @ plane for plane in planes), key=lambda one: one @ one)
    return nearest / np.linalg.norm(nearest) if nearest.any() else resting[0]


def _euler_angles(xp: Any, quaternion: Any) -> tuple[Any, Any, Any]:
    """The angles of R = Rx Ry Rz, gymnasium-robotics' convention."""
    w, x, y, z = (quaternion / distance(xp, quaternion, 0)[:, None]).T
    r00 = 1 - 2 * (y * y + z * z)
    r01 = 2 * (x * y - w * z)
    r02 = 2 * (x * z + w * y)
    r12 = 2 * (y * z - w * x)
    r22 = 1 - 2 * (x * x + y * y)
    return xp.arctan2(-r12, r22), xp.arctan2(r02, xp.hypot(r12, r22)), xp.arctan2(-r01, r00)


def _quaternion(xp: Any, *angles: Any) -> Any:
    (cx, sx), (cy, sy), (cz, sz) = ((xp.cos(angle / 2), xp.sin(angle / 2)) for angle in angles)
    return xp.stack(
        [
            cx * cy * cz - sx * sy * sz,
            sx * cy * cz + cx * sy * sz,
            cx * sy * cz - sx * cy * sz,
            cx * cy * sz + sx * sy * cz,
        ],
        axis=1,
    )
