"""A task file as a Gymnasium environment."""

import copy
import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
import tomli_w
from gymnasium.envs.registration import EnvSpec

from her.arms.model.mjcf import Mjcf
from her.arms.task import checks
from her.arms.task.learning import learner_settings
from her.arms.task.marks import at_goal, draw, marks_of, move_goal
from her.arms.task.props import mesh_file, with_meshes
from her.arms.task.scene import Scene
from her.arms.task.simulator import ArmSimulator
from her.arms.task.task_file import Randomise, TaskFile
from her.errors import InputError
from her.formats import storage
from her.formats.config_file import keeping_run
from her.robots.marks import Mark
from her.robots.robot import Robot

_MODEL_FILE = "model.xml"
_ONLY = np.arange(1)


def make_arm(path: str, max_episode_steps: int | None, kwargs: dict[str, Any]) -> gym.Env:
    """`kwargs` go over the keys of the file, and of its table `randomise`."""
    if "path" in kwargs:  # Gymnasium would take it for the file's own
        raise InputError(f"{path}: there is no key path. To use another model, give model.")
    kwargs = kwargs | ({"horizon": max_episode_steps} if max_episode_steps else {})
    horizon = kwargs.get("horizon") or TaskFile.read(Path(path).expanduser()).horizon
    spec = EnvSpec("her/TaskFile-v0", f"{__name__}:ArmEnv", max_episode_steps=horizon, disable_env_checker=True)
    return gym.make(spec, path=str(path), **kwargs)


@functools.lru_cache(maxsize=2)
def _checked_scene(task: TaskFile, xml: str, assets: tuple[tuple[str, bytes], ...], new: frozenset[str]) -> Scene:
    """Building a scene and trying it takes a while, and a run opens many instances."""
    return checks.checked_scene(Mjcf(xml, dict(assets)), task, new)


def _changed(file: Path, own: TaskFile, changes: dict[str, Any]) -> tuple[TaskFile, Path, frozenset[str]]:
    """The task, its model's file, and the keys whose values no run has trained on."""
    folder, new = file.parent, {*TaskFile.model_fields, *Randomise.model_fields}
    if run := keeping_run(file):
        given = run.get("env_kwargs", {})
        if changes.get("model") in (None, given.get("model")):  # the run keeps the model that it was given
            changes = {key: value for key, value in changes.items() if key != "model"}
            trained = [*given.items(), ("horizon", run.get("max_episode_steps"))]
            new = {key for key, value in changes.items() if (key, np.array(value, object).tolist()) not in trained}
        else:
            folder = Path(str(run.get("env"))).expanduser().parent
    task = own.varied(changes, str(file))
    return task, folder / Path(task.model.replace("\\", "/")).expanduser(), frozenset(new)


def _told(info: Any, key: str, default: Any) -> Any:
    """From one info, or from each of several."""
    if isinstance(info, Mapping):
        return info.get(key, default)
    return default if info is None or not len(info) else np.array([one.get(key, default) for one in info])


class ArmEnv(gym.Env):
    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, path: str, render_mode: str | None = None, width: int = 480, height: int = 480, **changes: Any
    ) -> None:
        file = Path(path).expanduser()
        self.file = TaskFile.read(file)
        task, model, new = _changed(file, self.file, changes)
        try:
            xml, assets = with_meshes(Mjcf.read(model), task.object, file.parent)
            # Each environment has a model of its own, since stepping writes to it and users edit it.
            self.scene = copy.deepcopy(_checked_scene(task, xml, tuple(assets.items()), new))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self.simulator = ArmSimulator(self.scene, 1)
        self.model, self.dt = self.scene.model, task.period
        self.robot = Arm(self)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": round(1 / task.period) or 1}
        self._picture_size = height, width
        self._renderer: Any = None
        seen = self._shown(self.simulator.reset([0]))
        self.data = self.simulator.copies[0].data
        boxes: dict[str, gym.Space] = {
            key: gym.spaces.Box(-np.inf, np.inf, values.shape, np.float64) for key, values in seen.items()
        }
        self.observation_space = gym.spaces.Dict(boxes)
        self.action_space = gym.spaces.Box(-1, 1, (self.simulator.control.action_size,), np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_renderer": None}

    @property
    def goal(self) -> np.ndarray:
        return self.simulator.goals[0]

    @goal.setter
    def goal(self, value: np.ndarray) -> None:
        self.simulator.goals[0] = value

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._shown(self.simulator.reset([self.np_random])), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator, before = self.simulator, []
        if simulator.forces is not None:
            before = [simulator.effectors(_ONLY), simulator.control.commanded.copy()]
        step = simulator.step(np.asarray(action)[None], _ONLY)
        info: dict[str, Any] = {"is_success": bool(step.success[0]), "sensor_error": self.simulator.errors[0].copy()}
        layout = self.scene.layout
        if layout.bases or layout.seats:
            info["holding"] = simulator.holding(0)
        if any(seat.carrier for seat in layout.seats.values()):
            info["seat_yaws"] = self.scene.goals.seat_yaws(simulator.poses(_ONLY))[0]
        if self.scene.task.avoid:
            info["touched"] = bool(step.terminated[0])
        if simulator.forces is not None:
            speed = float(np.linalg.norm(simulator.effectors(_ONLY) - before[0])) / self.dt
            change = float(np.abs(simulator.control.commanded - before[1]).max())
            info["conduct"] = {"period": self.dt, "speed": speed, "target_change": change}
            info["conduct"] |= zip(("hit", "push", "squeeze"), simulator.forces[0].tolist(), strict=True)
        return self._shown(step.observations), float(step.rewards[0]), bool(step.terminated[0]), False, info

    def _shown(self, observations: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.seen = {key: rows[0] for key, rows in observations.items()}
        return {key: values.copy() for key, values in self.seen.items()}  # a wrapper may change these in place

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """The true state counts, as far as the info tells it: the sensors' error, a held object, and a touch."""
        goals, achieved = self.scene.goals, np.asarray(achieved_goal)
        true = achieved - _told(info, "sensor_error", np.zeros(achieved.shape[-1]))
        turns = _told(info, "seat_yaws", np.zeros(len(goals.parts)))
        holding = np.asarray(_told(info, "holding", -1))  # -1 where the info does not say
        met = goals.met(true, np.asarray(desired_goal), turns, holding > 0 if (holding >= 0).any() else None)
        return (met & np.logical_not(_told(info, "touched", False))) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return _told(info, "touched", False) if self.scene.task.avoid else False

    def compute_truncated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> bool:
        return False

    def render(self) -> Any:
        model, scene = self.model, self.scene
        if self._renderer is None:
            model.vis.global_.offheight, model.vis.global_.offwidth = self._picture_size
            self._renderer = mujoco.Renderer(model, *self._picture_size)
        camera = mujoco.MjvCamera()
        camera.lookat = np.mean(scene.layout.workspace, 0)
        outward = camera.lookat - scene.anatomy.base
        camera.azimuth, camera.elevation = np.degrees(np.arctan2(outward[1], outward[0])) + 145, -25
        camera.distance = 1.4 * scene.anatomy.reach
        mujoco.mj_kinematics(model, self.data)
        mujoco.mj_camlight(model, self.data)
        self._renderer.update_scene(self.data, camera)
        drawn = self._renderer.scene
        drawn.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False  # shadows of detailed meshes are very slow in software
        for mark in self.robot.marks():
            if mark.role in ("goal", "container", "obstacle"):
                draw(drawn, model, mark)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = None


class Arm(Robot):
    varies = tuple(Randomise.model_fields)

    def __init__(self, env: ArmEnv) -> None:
        self.env = env
        self.scene = scene = env.scene
        layout = scene.layout
        kind = "lift" if layout.gripper else "turn" if layout.symmetry else "level" if layout.level else "push"
        self.mesh_detail = 0.012 * scene.anatomy.reach
        self.id = f"TaskFile:{kind if layout.things else 'reach'}"

    def is_plain(self, name: str, kwargs: dict[str, Any]) -> bool:
        return True

    def scores(self, xp: Any, achieved: Any, goal: Any) -> tuple[Any, Any]:
        success = self.scene.goals.near(xp, achieved, goal)
        return success * 1.0 - 1.0, success

    def simulator(self) -> ArmSimulator:
        return ArmSimulator(self.scene)

    def observation(self) -> dict[str, Any]:
        return self.env.seen

    def known_settings(self) -> dict[str, Any]:
        return learner_settings(
            self.scene, self.env.simulator.control, *self.env.observation_space["observation"].shape
        )

    def has_arrived(self, achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return self.scene.goals.met(achieved, goal)

    def is_out_of_reach(self, achieved: np.ndarray) -> np.ndarray:
        out = self.env.simulator.control.out_of_reach(self.scene.goals.split(achieved)[..., :3])
        return out & bool(self.scene.layout.things)

    def watch_conduct(self) -> None:
        self.env.simulator.forces = np.zeros((1, 3))

    def readings(self) -> list[int]:
        return self.env.simulator.control.own_columns(*self.env.observation_space["observation"].shape)

    def camera_view(self) -> dict[str, Any]:
        """From the front and to one side, as near as shows the whole workspace."""
        low, high = np.array(self.scene.layout.workspace)
        x, y, _ = (low + high) / 2 - self.scene.anatomy.base
        distance = 0.4 * np.linalg.norm(high - low) / np.tan(np.radians(self.env.model.vis.global_.fovy / 2))
        azimuth = np.degrees(np.arctan2(y, x)) + 145
        return {"lookat": (low + high) / 2, "distance": distance, "azimuth": azimuth, "elevation": -35}

    def update_poses(self) -> None:
        mujoco.mj_kinematics(self.env.model, self.env.data)
        mujoco.mj_camlight(self.env.model, self.env.data)

    def movable_joints(self) -> list[int]:
        model = self.env.model
        return model.body_jntadr[self.scene.bodies].tolist() + [
            model.joint(one.name).id for one in self.scene.task.joint
        ]

    def marks(self) -> list[Mark]:
        return list(marks_of(self.env.simulator))

    def move_goal(self, name: str, position: Sequence[float], orientation: Sequence[float]) -> None:
        move_goal(self.env.simulator, name, np.array(position, float), np.array(orientation, float))

    def at_goal(self) -> bool:
        return at_goal(self.env.simulator)

    def description(self) -> dict[str, Any]:
        return {"arm": dataclasses.asdict(self.scene.layout)}

    def checksum(self) -> str:
        return f"{zlib.crc32(self.env.file.content().encode(), self.scene.mjcf.checksum()):08x}"

    def keep_in(self, file: Path) -> None:
        self.scene.mjcf.write(file.with_name(_MODEL_FILE))
        table = self.env.file.model_dump(exclude_none=True)
        for number, (own, one) in enumerate(zip(table["object"], self.env.file.object, strict=True)):
            own |= {"mesh": mesh_file(number, one)} if one.mesh else {}
        storage.write_atomically(file, tomli_w.dumps(table | {"model": _MODEL_FILE}).encode())
