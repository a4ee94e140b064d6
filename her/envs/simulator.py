"""Steps Fetch and Hand tasks on MuJoCo's own calls, with everything around the physics vectorised.

One stock environment lends its model, its reset and its reward. Each copy is an `MjData`.
The arithmetic follows the stock code's order, because contacts amplify a last-bit difference.
"""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from gymnasium_robotics.envs.shadow_dexterous_hand.reach import FINGERTIP_SITE_NAMES
from gymnasium_robotics.utils.rotations import mat2euler

from her.envs import upstream
from her.envs.batch import Observations, Step

_NO_SENSORS = int(mujoco.mjtDisableBit.mjDSBL_SENSOR)


def simulator_for(env: Any) -> "Simulator":
    """Takes over an unwrapped Fetch or Hand environment."""
    return FetchSimulator(env) if hasattr(env, "block_gripper") else HandSimulator(env)


class Simulator:
    width = 25

    def __init__(self, env: Any) -> None:
        self._env = env
        self._model = env.model
        self._copies: list[Any] = []
        self._goals = np.empty(0)
        joints = [self._model.joint(i) for i in range(self._model.njnt)]
        robot = [joint for joint in joints if joint.name.startswith("robot")]
        self._robot_qpos = np.concatenate([joint.qposadr for joint in robot])
        self._robot_qvel = np.concatenate([joint.dofadr for joint in robot])

    def reset(self, seeds: Sequence[int]) -> Observations:
        while len(self._copies) < len(seeds):
            self._copies.append(mujoco.MjData(self._model))
        goals = []
        for data, seed in zip(self._copies, seeds, strict=False):
            self._env.data = data
            upstream.forget_last_episode(self._env)
            goals.append(self._env.reset(seed=seed)[0]["desired_goal"])
        self._goals = np.array(goals)
        observation, achieved = self._observe(self._copies[: len(seeds)])
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": self._goals}

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        stepped = [self._copies[index] for index in copies.tolist()]
        self._advance(stepped, actions.clip(-1, 1))
        observation, achieved = self._observe(stepped)
        goals, never = self._goals[copies], np.zeros(len(copies), bool)
        rewards = self._env.compute_reward(achieved, goals, {})
        sparse_pose = self._env.reward_type == "sparse" and hasattr(self._env, "rotation_threshold")
        success = rewards + 1 if sparse_pose else self._env._is_success(achieved, goals)
        observations = {"observation": observation, "achieved_goal": achieved, "desired_goal": goals}
        return Step(observations, rewards.astype(np.float64), never, never, success)

    def close(self) -> None:
        self._env.close()

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        raise NotImplementedError

    def _observe(self, copies: list[Any]) -> tuple[np.ndarray, np.ndarray]:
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
        self._finger_speeds = slice(self._robot_qvel[-2], self._robot_qvel[-1] + 1)
        self._actuated = model.jnt_qposadr[model.actuator_trnid[:, 0]]
        self._pointing_down = np.array([1.0, 0.0, 1.0, 0.0])
        self._jacobians = np.zeros((3, 3, model.nv))
        self._dt = env.n_substeps * model.opt.timestep

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        model, substeps, blocked = self._model, self._env.n_substeps, self._env.block_gripper
        moves = (actions[:, :3] * 0.05).astype(np.float64)
        for data, move, grip in zip(copies, moves, actions[:, 3].tolist(), strict=True):
            if len(self._actuated):
                data.ctrl = data.qpos[self._actuated] + (0.0 if blocked else grip)
            np.add(data.xpos[self._wrist], move, out=data.mocap_pos[0])
            np.add(data.xquat[self._wrist], self._pointing_down, out=data.mocap_quat[0])
            mujoco.mj_step(model, data, substeps)
            if blocked:
                data.qpos[self._fingers] = 0.0
                # The stock task calls mj_forward; only these two of its stages reach the observation.
                mujoco.mj_kinematics(model, data)
                mujoco.mj_comPos(model, data)

    def _observe(self, copies: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        model, (grip_linear, object_linear, object_angular) = self._model, self._jacobians
        speeds = np.empty((len(copies), 3, 3))
        for data, out in zip(copies, speeds, strict=True):
            mujoco.mj_jacSite(model, data, grip_linear, None, self._grip)
            if self._object is not None:
                mujoco.mj_jacSite(model, data, object_linear, object_angular, self._object)
            np.matmul(self._jacobians, data.qvel, out=out)
        speeds *= self._dt
        sites = np.array([data.site_xpos for data in copies])
        fingers = np.array([data.qpos[self._fingers] for data in copies])
        finger_speeds = np.array([data.qvel[self._finger_speeds] for data in copies]) * self._dt
        grip, grip_speed = sites[:, self._grip], speeds[:, 0]
        if self._object is None:
            return np.concatenate([grip, fingers, grip_speed, finger_speeds], axis=1), grip
        position = sites[:, self._object]
        angles = mat2euler(np.array([data.site_xmat[self._object] for data in copies]).reshape(-1, 3, 3))
        parts = [grip, position, position - grip, fingers, angles, speeds[:, 1] - grip_speed, speeds[:, 2]]
        return np.concatenate([*parts, grip_speed, finger_speeds], axis=1), position


class HandSimulator(Simulator):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        model = self._model
        self._low, self._high = model.actuator_ctrlrange.T.copy()
        self._centre, self._reach = (self._high + self._low) / 2.0, (self._high - self._low) / 2.0
        self._touch = getattr(env, "touch_get_obs", None)
        self._fingertips: list[int] = []
        if hasattr(env, "rotation_threshold"):
            joint = model.joint("object:joint")
            self._pose = joint.qposadr[0] + np.arange(7)
            self._robot_qvel = np.concatenate([self._robot_qvel, joint.dofadr[0] + np.arange(6)])
        else:
            self._fingertips = [model.site(name).id for name in FINGERTIP_SITE_NAMES]

    def _advance(self, copies: list[Any], actions: np.ndarray) -> None:
        model, options = self._model, self._model.opt
        # Sensors never feed back into the physics, and only their last reading is observed.
        sensed = 1 if self._touch else 0
        flags, unsensed = options.disableflags, self._env.n_substeps - sensed
        controls = (self._centre + actions * self._reach).clip(self._low, self._high)
        for data, control in zip(copies, controls, strict=True):
            data.ctrl = control
            options.disableflags = flags | _NO_SENSORS
            mujoco.mj_step(model, data, unsensed)
            options.disableflags = flags
            if sensed:
                mujoco.mj_step(model, data)

    def _observe(self, copies: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        qpos, qvel = np.array([data.qpos for data in copies]), np.array([data.qvel for data in copies])
        if self._fingertips:
            sites = np.array([data.site_xpos for data in copies])
            achieved = sites[:, self._fingertips].reshape(len(copies), -1)
        else:
            achieved = qpos[:, self._pose]
        parts = [qpos[:, self._robot_qpos], qvel[:, self._robot_qvel], achieved]
        if self._touch:
            forces = np.array([data.sensordata for data in copies])[:, self._env._touch_sensor_id]
            parts.append(forces > 0.0 if self._touch == "boolean" else forces)
        return np.concatenate(parts, axis=1), achieved
