"""Gives a robot's task a camera, for a policy that must not see the object's state."""

import copy
import importlib
from typing import Any

import gymnasium as gym
import numpy as np

from her.policies.observations import READINGS
from her.robots.robot import Robot

IMAGE = "image"

_UNDRAWN_GROUP = 5
_contexts: dict[tuple[str, int], tuple[Any, Any]] = {}  # a task's copies share one, since it holds all the meshes


class Camera(gym.ObservationWrapper):
    """Adds `image`, and the `readings` that the robot has of itself. `observation` stays, for the critic alone."""

    def __init__(self, env: gym.Env, robot: Robot, size: int, backend: str) -> None:
        import mujoco

        super().__init__(env)
        self._robot, self._update_poses = robot.env, robot.update_poses
        self._size = size
        model = robot.env.model
        name = f"{robot.id} {robot.checksum()}"
        space: Any = env.observation_space
        self.readings = robot.readings()
        added: dict[str, gym.Space] = {
            READINGS: gym.spaces.Box(-np.inf, np.inf, (len(self.readings),), np.float64),
            IMAGE: gym.spaces.Box(0, 255, (size, size, 3), np.uint8),
        }
        self.observation_space = gym.spaces.Dict(dict(space.items()) | added)

        self._view = mujoco.MjvCamera()
        for key, value in robot.camera_view().items():
            setattr(self._view, key, value)
        # The goal's marker is hidden, since it would show the old goal after hindsight has replaced that.
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0
        bodies = [model.body(body) for body in model.geom_bodyid]
        self._undrawn = [geom for geom, body in enumerate(bodies) if body.name in robot.undrawn_bodies]
        self._scene = mujoco.MjvScene(model, model.ngeom + 1000)
        for effect in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):  # each takes longer than the rest of a frame
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = False
        if (name, size) not in _contexts:
            _contexts[name, size] = _new_context(model, size, backend, robot.mesh_detail)
        self._gl, self._context = _contexts[name, size]

    def observation(self, observation: Any) -> Any:
        return observation | {READINGS: observation["observation"][self.readings], IMAGE: self._picture()}

    def render(self) -> Any:
        renderer = getattr(self._robot, "mujoco_renderer", None)
        if viewer := renderer and renderer.viewer:  # it assumes that its context is the only one
            viewer.make_context_current()
        return super().render()

    def _picture(self) -> np.ndarray:
        import mujoco

        self._update_poses()
        model = self._robot.model
        groups = model.geom_group[self._undrawn]
        model.geom_group[self._undrawn] = _UNDRAWN_GROUP
        mujoco.mjv_updateScene(
            model, self._robot.data, self._options, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        model.geom_group[self._undrawn] = groups
        picture = np.empty((self._size, self._size, 3), np.uint8)
        frame = mujoco.MjrRect(0, 0, self._size, self._size)
        self._gl.make_current()
        mujoco.mjr_render(frame, self._scene, self._context)
        mujoco.mjr_readPixels(picture, None, frame, self._context)
        return picture[::-1].copy()


def _new_context(model: Any, size: int, backend: str, detail: float | None) -> tuple[Any, Any]:
    import mujoco

    small = coarsened(copy.copy(model), detail) if detail else copy.copy(model)
    small.vis.global_.offwidth = small.vis.global_.offheight = size
    small.vis.quality.shadowsize = small.vis.quality.offsamples = 0  # on a CPU, smoothing triples a frame's time
    gl = importlib.import_module(f"mujoco.{backend}").GLContext(size, size)
    gl.make_current()
    context = mujoco.MjrContext(small, mujoco.mjtFontScale.mjFONTSCALE_50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    return gl, context


def coarsened(model: Any, detail: float) -> Any:
    """Merges each mesh's vertices that are within `detail` of each other, since software draws triangles slowly."""
    for mesh in range(model.nmesh):
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        first, count = model.mesh_faceadr[mesh], model.mesh_facenum[mesh]
        _, chosen, cells = np.unique(np.round(vertices / detail), axis=0, return_index=True, return_inverse=True)
        faces = chosen[cells.ravel()][model.mesh_face[first : first + count]]
        kept = np.flatnonzero((faces != np.roll(faces, 1, 1)).all(1))
        if 0 < len(kept) < count / 2:
            model.mesh_face[first : first + count] = faces
            for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
                table[first : first + len(kept)] = table[first + kept]
            model.mesh_facenum[mesh] = len(kept)
    return model
