"""Steps Fetch and Hand tasks on MuJoCo's own calls, with everything around the physics vectorised.

One stock environment lends its model and its reset, and each copy is an `MjData`. `mujoco.batch` is no
faster on one thread, and MuJoCo 3.11 lacks it. The physics evicts NumPy from the caches, so every NumPy
call here is dear. The arithmetic follows the stock code's order: contacts amplify a last-bit difference.
"""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.policies.observations import Observations
from her.robots import stability, upstream
from her.robots.rewards import robot_scores
from her.stepping import Step

_NO_SENSORS = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)


def simulator_for(env: Any) -> "Simulator":
    """Takes over an unwrapped Fetch or Hand environment."""
    return FetchSimulator(env) if hasattr(env, "block_gripper") else HandSimulator(env)


class Simulator:
    width = 25

    def __init__(self, env: Any) -> None:
        self._env = env
        self._model = model = env.model
        self._copies: list[Any] = []
        self._views: list[list[np.ndarray]] = []
        self._goals = np.empty(0)
        self._never = np.zeros(self.width, bool)
        # Where each field lies in a copy's row of `_gather`.
        shapes = {"qpos": (model.nq,), "qvel": (model.nv,), "site_xpos": (model.nsite, 3)}
        shapes["sensordata"] = (model.nsensordata,)
        ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
        places = np.split(np.arange(ends[-1]), ends[:-1])
        self._at = {name: part.reshape(shapes[name]) for name, part in zip(shapes, places, strict=True)}
        robot = [joint for joint in map(model.joint, range(model.njnt)) if joint.name.startswith("robot")]
        self._robot_qpos = self._at["qpos"][[joint.qposadr[0] for joint in robot]]
        self._robot_qvel = self._at["qvel"][[joint.dofadr[0] for joint in robot]]

    def reset(self, seeds: Sequence[int]) -> Observations:
        while len(self._copies) < len(seeds):
            self._copies.append(mujoco.MjData(self._model))
            self._views.append([getattr(self._copies[-1], name).reshape(-1) for name in self._at])
        goals = []
        for data, seed in zip(self._copies, seeds, strict=False):
            self._env.data = data
            upstream.forget_last_episode(self._env)
            goals.append(self._env.reset(seed=seed)[0]["desired_goal"])
        self._goals = np.array(goals)
        observation, achieved = self._observe(list(range(len(seeds))))
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": self._goals}

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        """The actions must lie in [-1, 1]."""
        numbers = copies.tolist()
        self._advance([self._copies[number] for number in numbers], actions)
        observation, achieved = self._observe(numbers)
        goals = self._goals.take(copies, 0)
        never = self._never[: len(numbers)]
        rewards, success = robot_scores(np, self._env, achieved, goals)
        observations = {"observation": observation, "achieved_goal": achieved, "desired_goal": goals}
        return Step(observations, rewards, never, never, success.astype(float))

    def unstable(self, copy: int) -> bool:
        return stability.take_warnings(self._copies[copy])

    def close(self) -> None:
        self._env.close()

    def _gather(self, numbers: list[int], places: np.ndarray) -> np.ndarray:
        views = [view for number in numbers for view in self._views[number]]
        return np.concatenate(views).reshape(len(numbers), -1).take(places, 1)

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        raise NotImplementedError

    def _observe(self, numbers: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Observations and achieved goals."""
        raise NotImplementedError


class FetchSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        model = self._model
        self._wrist = model.body("robot0:gripper_link").id
        self._grip = model.site("robot0:grip").id
        self._object = model.site("object0").id if env.has_object else None
        self._fingers = slice(self._robot_qpos[-2], self._robot_qpos[-1] + 1)
        self._actuated = model.jnt_qposadr[model.actuator_trnid[:, 0]]
        self._pointing_down = np.array([1.0, 0.0, 1.0, 0.0])
        self._jacobians = np.zeros((3, 3, model.nv))
        self._dt = env.n_substeps * model.opt.timestep
        # The observation's layout, with placeholders for what `_observe` computes.
        grip = self._at["site_xpos"][self._grip]
        fingers = self._robot_qpos[-2:]
        unset = np.zeros(3, int)
        parts = [grip, fingers, unset]
        if self._object is not None:
            position = self._at["site_xpos"][self._object]
            parts = [grip, position, position, fingers, *[unset] * 4]
        self._places = np.concatenate([*parts, self._robot_qvel[-2:]])

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        model = self._model
        substeps = self._env.n_substeps
        blocked = self._env.block_gripper
        moves = (actions[:, :3] * 0.05).astype(np.float64)
        for data, move, grip in zip(copies, moves, actions[:, 3].tolist(), strict=True):
            if len(self._actuated):
                data.ctrl = data.qpos[self._actuated] + (0.0 if blocked else grip)
            np.add(data.xpos[self._wrist], move, out=data.mocap_pos[0])
            np.add(data.xquat[self._wrist], self._pointing_down, out=data.mocap_quat[0])
        for data in copies:
            mujoco.mj_step(model, data, substeps)
            if blocked:
                data.qpos[self._fingers] = 0.0
                # The stock task calls mj_forward; only these two of its stages reach the observation.
                mujoco.mj_kinematics(model, data)
                mujoco.mj_comPos(model, data)

    def _observe(self, numbers: list[int]) -> tuple[np.ndarray, np.ndarray]:
        model = self._model
        (grip_linear, object_linear, object_angular) = self._jacobians
        copies = [self._copies[number] for number in numbers]
        speeds = np.empty((len(numbers), 3, 3))
        for data, out in zip(copies, speeds, strict=True):
            mujoco.mj_jacSite(model, data, grip_linear, None, self._grip)
            if self._object is not None:
                mujoco.mj_jacSite(model, data, object_linear, object_angular, self._object)
            np.matmul(self._jacobians, data.qvel, out=out)
        speeds *= self._dt
        observation = self._gather(numbers, self._places)
        observation[:, -5:-2] = speeds[:, 0]
        observation[:, -2:] *= self._dt
        if self._object is None:
            return observation, observation[:, :3]
        observation[:, 6:9] -= observation[:, :3]
        observation[:, 11:14] = _euler_angles(np.array([data.site_xmat[self._object] for data in copies]))
        observation[:, 14:17] = speeds[:, 1] - speeds[:, 0]
        observation[:, 17:20] = speeds[:, 2]
        return observation, observation[:, 3:6]


def _euler_angles(matrices: np.ndarray) -> np.ndarray:
    """The stock `mat2euler` of flat matrices [n, 9], in few calls."""
    sines = matrices.take([5, 2, 1], 1)
    cosines = matrices.take([8, 8, 0], 1)
    cosines[:, 1] = np.sqrt(cosines[:, 0] ** 2 + sines[:, 0] ** 2)
    if cosines[:, 1].min() < 1e-12:  # gimbal lock
        from gymnasium_robotics.utils.rotations import mat2euler

        return mat2euler(matrices.reshape(-1, 3, 3))
    return np.arctan2(sines, cosines) * (-1.0, 1.0, -1.0)


class HandSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        from gymnasium_robotics.envs.shadow_dexterous_hand.reach import FINGERTIP_SITE_NAMES

        super().__init__(env)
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
