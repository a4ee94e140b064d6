"""Draws what a camera sees of a model, with markers stuck on."""

import copy
import importlib
import itertools
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.arms.rig.markers import CELLS, Board, cv2
from her.arms.rig.poses import moved
from her.arms.rig.rig_file import Camera
from her.arms.rig.workcell import Workcell
from her.robots.camera import coarsened

_PAPER = 1e-4  # its thickness, which keeps one layer in front of the next
_WHITE, _BLACK = np.array([0.8, 0.8, 0.8, 1], np.float32), np.array([0.1, 0.1, 0.1, 1], np.float32)


class Painter:
    """MuJoCo draws a pinhole's view, and OpenCV bends that as the lens does."""

    def __init__(self, cell: Workcell, camera: Camera, backend: str, detail: float) -> None:
        """`detail` is the size of the smallest feature of a mesh that is drawn."""
        width, height = camera.size
        self._model = model = coarsened(copy.copy(cell.model), detail)
        model.vis.global_.offwidth, model.vis.global_.offheight = camera.size
        model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
        self._data = mujoco.MjData(model)
        self._gl = importlib.import_module(f"mujoco.{backend}").GLContext(width, height)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, model.ngeom + 2000)
        for effect in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = False
        self._options, self._view = mujoco.MjvOption(), mujoco.MjvCamera()
        self._options.sitegroup[:] = 0
        self._view.type = mujoco.mjtCamera.mjCAMERA_USER

        edges = np.array([[0.0, 0], [width, 0], [0, height], [width, height]])
        rays = np.abs(cv2.undistortPoints(edges[:, None], *camera.opencv).reshape(-1, 2))
        focal = (np.array(camera.size) / 2 / rays.max(0)).min()
        pinhole = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(np.float32)
        self._bend = cv2.undistortPoints(pixels.reshape(-1, 1, 2), *camera.opencv, P=pinhole).reshape(pixels.shape)
        self._bend[..., 1] = height - 1 - self._bend[..., 1]  # OpenGL's first row is the lowest
        for eye in self._scene.camera:
            eye.pos, eye.forward, eye.up = camera.position, camera.pose[:3, 2], -camera.pose[:3, 1]
            eye.frustum_near, eye.frustum_far = 0.1 * cell.reach, 20 * cell.reach
            eye.frustum_top = eye.frustum_near * height / 2 / focal
            eye.frustum_bottom = -eye.frustum_top
        self._eye, self._size = np.array(camera.position), camera.size
        self._patches: dict[int, list[Any]] = {}

    def __call__(
        self, positions: np.ndarray, boards: Sequence[tuple[Board, np.ndarray]] = (), grey: bool = False
    ) -> np.ndarray:
        """The model at these positions, and each board at its pose."""
        model, data, scene = self._model, self._data, self._scene
        data.qpos = positions
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        mujoco.mjv_updateScene(model, data, self._options, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        for board, carrier in boards:
            for marker in board.markers:
                self._stick(marker, carrier @ marker.pose)
        width, height = self._size
        picture, frame = np.empty((height, width, 3), np.uint8), mujoco.MjrRect(0, 0, width, height)
        self._gl.make_current()
        mujoco.mjr_render(frame, scene, self._context)
        mujoco.mjr_readPixels(picture, None, frame, self._context)
        straight = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if grey else picture
        return cv2.remap(straight, self._bend, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()

    def _stick(self, marker: Any, place: np.ndarray) -> None:
        if (self._eye - place[:3, 3]) @ place[:3, 2] < 0:
            return
        if marker.id not in self._patches:
            self._patches[marker.id] = _patches(marker)
        for centre, size, colour in self._patches[marker.id]:
            geom = self._scene.geoms[self._scene.ngeom]
            mujoco.mjv_initGeom(
                geom, mujoco.mjtGeom.mjGEOM_BOX, size, moved(place, centre)[0], place[:3, :3].ravel(), colour
            )
            geom.emission, geom.specular = 0.4, 0  # a room's light comes from all sides, and paper is matt
            self._scene.ngeom += 1


def _patches(marker: Any) -> list[Any]:
    """Thin boxes: the white paper, the black square, and each run of white cells."""
    cell = marker.edge / CELLS
    boxes: list[Any] = [(0, 0, CELLS + 2, CELLS + 2, 1, _WHITE), (0, 0, CELLS, CELLS, 2, _BLACK)]
    for row, cells in enumerate(marker.cells):
        column = -CELLS / 2
        for black, run in itertools.groupby(cells):
            length = len(list(run))
            boxes += [(column + length / 2, (CELLS - 1) / 2 - row, length, 1, 3, _WHITE)] * (not black)
            column += length
    return [
        (np.array([[x * cell, y * cell, layer * _PAPER]]), np.array([wide * cell, high * cell, _PAPER / 5]) / 2, colour)
        for x, y, wide, high, layer, colour in boxes
    ]
