"""All that knows the Fetch arm."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.robots.marks import Mark
from her.robots.robot import Reflection, Robot
from her.robots.simulator import Simulator

# The camera looks down steeply on a block, so that the gripper rarely hides it.
_CAMERA_VIEWS = {
    "FetchReach": {"distance": 0.75, "azimuth": 150.0, "elevation": -25.0, "lookat": [1.34, 0.75, 0.56]},
    "FetchSlide": {"distance": 1.6, "azimuth": 180.0, "elevation": -55.0, "lookat": [1.35, 0.75, 0.42]},
    "Fetch": {"distance": 0.8, "azimuth": 180.0, "elevation": -42.0, "lookat": [1.36, 0.75, 0.47]},
}
# In a video, the stock view leaves the block a few pixels wide.
_CLOSE_UP = {"distance": 1.3, "azimuth": 150.0, "elevation": -22.0, "lookat": np.array([1.3, 0.75, 0.58])}
_HIGHEST_GOAL = 0.45  # metres above the table, where goals may be in the air


class Fetch(Robot):
    # The axes of its controller, and two small parts of its base that hold half of its triangles.
    undrawn_bodies = ("robot0:mocap", "robot0:estop_link", "robot0:laser_link")
    viewed_from = 145, -24  # low, so that the wrist rarely hides the block

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if env.has_object:
            self.reflection = Reflection(
                axis=1,
                plane=float(env.initial_gripper_xpos[1]),
                positions=[1, 4],  # of the gripper and the object
                negated=[7, 11, 13, 15, 17, 19, 21],  # the y offset, roll and yaw, y speeds, and spins about x and z
                swapped=[(9, 10), (23, 24)],  # the fingers
            )

    def simulator(self) -> Simulator:
        return FetchSimulator(self)

    def known_settings(self) -> dict[str, Any]:
        # The gripper and the object; then their offset, the object's speed and spin, and the gripper's speed.
        columns = {"facing_places": [0, 1, 3, 4], "facing_vectors": [6, 7, 14, 15, 17, 18, 20, 21]}
        return columns if self.env.has_object else {}

    def marks(self) -> list[Mark]:
        env = self.env
        goal = env.goal.tolist()
        middle, sides = env.initial_gripper_xpos.copy(), np.full(3, 2.0 * env.target_range)
        marks, block = [], None
        if env.has_object:
            block = env.model.body("object0").id
            middle[2] = env.height_offset
            marks = [Mark("start region", "start", middle.tolist(), [2 * env.obj_range] * 2 + [0], "box")]
            sides[2] = _HIGHEST_GOAL * env.target_in_the_air
            middle += env.target_offset
            middle[2] = env.height_offset + sides[2] / 2
        return [
            *marks,
            Mark("goal region", "region", middle.tolist(), sides.tolist(), "box"),
            Mark("goal", "goal", goal, [0.04] * 3, body=block, handle="position"),
            Mark("tolerance", "tolerance", goal, [2 * env.distance_threshold] * 3),
            Mark("effector", "effector", env.data.site("robot0:grip").xpos.tolist(), [0.02] * 3),
        ]

    def move_goal(self, name: str, position: Sequence[float], orientation: Sequence[float]) -> None:
        self.env.goal = np.array(position, float)

    def at_goal(self) -> bool:
        return bool(self.env._is_success(self.observation()["achieved_goal"], self.env.goal))

    def readings(self) -> list[int]:
        """FetchReach's leave out the gripper's position, which is its goal."""
        return [0, 1, 2, 9, 10, *range(20, 25)] if self.env.has_object else list(range(3, 10))

    def camera_view(self) -> dict[str, Any]:
        return next(view for start, view in _CAMERA_VIEWS.items() if self.id.startswith(start))

    def film_arguments(self, size: int | None) -> dict[str, Any]:
        close_up = {} if self.id.startswith("FetchSlide") else {"default_camera_config": _CLOSE_UP}
        return super().film_arguments(size) | close_up


class FetchSimulator(Simulator):
    def __init__(self, robot: Robot) -> None:
        super().__init__(robot)
        env = robot.env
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
