"""Where the ArUco markers are on the table's sheet, the hand's card and each object, and how to find them."""

import itertools
from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.arms.model.anatomy import solid_geoms
from her.arms.rig.poses import facing, moved, pose, unit
from her.arms.rig.workcell import Workcell
from her.errors import InputError

try:
    import cv2
except ImportError as error:
    raise InputError("Markers need OpenCV: pip install 'her[markers]'.") from error

CELLS = 6  # along a marker's edge, with its black border
Corners = dict[int, np.ndarray]  # pixels [4, 2], by the marker's id

_DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_100)
_SQUARE = np.array([[-1, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]]) / 2  # in OpenCV's order
_FILL = CELLS / (CELLS + 2)  # a marker needs a white cell all round it
_SMALL_CARD, _LARGE_CARD, _FIRST_OBJECT = 12, 16, 20  # the ids after the sheet's
_LARGE_ARM = 0.8  # metres of reach, from which the camera stands too far away for the small card
_SMALLEST, _LARGEST = 0.012, 0.08  # edges of an object's marker
_PIXEL = 0.001  # of the map of an object's top
# A box's faces, as they unfold around its top: the outward normal, the picture's top, and the place on the paper.
_NET = [((0, 0, 1), (0, 1, 0), (0, 0)), ((1, 0, 0), (0, 1, 0), (1, 0)), ((-1, 0, 0), (0, 1, 0), (-1, 0))]
_NET += [((0, 1, 0), (0, 0, -1), (0, 1)), ((0, -1, 0), (0, 0, 1), (0, -1)), ((0, 0, -1), (0, -1, 0), (0, -2))]


class Marker(NamedTuple):
    id: int
    edge: float
    pose: np.ndarray  # on its carrier
    printed: Any  # its centre on the paper, where it is upright

    @property
    def corners(self) -> np.ndarray:
        return moved(self.pose, self.edge * _SQUARE)

    @property
    def cells(self) -> np.ndarray:
        """Which are black, from the top left."""
        return cv2.aruco.generateImageMarker(_DICTIONARY, self.id, CELLS) == 0


class Board(NamedTuple):
    """The markers on one rigid thing."""

    markers: list[Marker]
    outlines: list[np.ndarray]  # to cut or fold along, on the paper

    @property
    def points(self) -> np.ndarray:
        return np.concatenate([marker.corners for marker in self.markers])

    def matched(self, found: Corners) -> tuple[np.ndarray, np.ndarray]:
        """The corners that were found: on the board [n, 3], and in the frame [n, 2]."""
        seen = [marker for marker in self.markers if marker.id in found]
        points, pixels = [one.corners for one in seen], [found[one.id] for one in seen]
        return np.reshape(points, (-1, 3)), np.reshape(pixels, (-1, 2))


def sheet() -> Board:
    """It lies on the table, and its y leads away from the arm."""
    places = itertools.product((-0.06, 0, 0.06), (-0.09, -0.03, 0.03, 0.09))
    return Board([_flat(number, 0.045, place) for number, place in enumerate(places)], [_box((0, 0), (0.18, 0.24))])


def card(cell: Workcell) -> Board:
    """The fingertips pinch its origin, and its y leads into the hand."""
    first, pitch = (_LARGE_CARD, 0.064) if cell.reach > _LARGE_ARM else (_SMALL_CARD, 0.032)
    places = itertools.product((-pitch / 2, pitch / 2), (-0.01 - pitch / 2, -0.01 - 1.5 * pitch))
    markers = [_flat(first + number, _FILL * pitch, place) for number, place in enumerate(places)]
    return Board(markers, [_box((0, 0.005 - pitch), (2 * pitch, 2 * pitch + 0.03))])


def on_objects(cell: Workcell) -> dict[str, Board]:
    boards = {}
    for number, name in enumerate(cell.objects):
        first, box = _FIRST_OBJECT + len(_NET) * number, lone_box(cell.model, name)
        boards[name] = board = _on_top(cell, name, first) if box is None else _on_faces(*box, first)
        if not board.markers:
            raise InputError(
                f"{name} has no flat top that holds a marker of {1000 * _SMALLEST:.0f} mm. Use a larger or a flatter "
                "object, or track it by other means and use her.Controller."
            )
    return boards


def lone_box(model: Any, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The pose in its body and the edges, if the object is one box."""
    geom, *others = solid_geoms(model, model.body(name).id)
    if others or model.geom_type[geom] != int(mujoco.mjtGeom.mjGEOM_BOX):
        return None
    axes = np.empty(9)
    mujoco.mju_quat2Mat(axes, model.geom_quat[geom])
    return pose(model.geom_pos[geom], axes.reshape(3, 3)), 2 * model.geom_size[geom]


def outward(pixels: np.ndarray) -> np.ndarray:
    """How markers' corners [4 n, 2] move when each of their edges moves out by one pixel."""
    quads = pixels.reshape(-1, 4, 2)
    first, second = (unit(quads - np.roll(quads, step, 1)) for step in (1, -1))
    sines = np.abs(first[..., :1] * second[..., 1:] - first[..., 1:] * second[..., :1])
    return ((first + second) / sines).reshape(-1, 2)


class Detector:
    def __init__(self) -> None:
        options = cv2.aruco.DetectorParameters()
        options.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_CONTOUR
        # A wider window would join a marker to a dim side of its box, and a lower constant would pick up noise.
        options.adaptiveThreshWinSizeMin = options.adaptiveThreshWinSizeMax = 7
        options.adaptiveThreshConstant, options.polygonalApproxAccuracyRate = 9, 0.05
        options.perspectiveRemovePixelPerCell, options.perspectiveRemoveIgnoredMarginPerCell = 8, 0.3
        options.minMarkerDistanceRate = 0.05  # or a face's own outline is taken for its marker
        self._detector = cv2.aruco.ArucoDetector(_DICTIONARY, options)

    def __call__(self, frame: np.ndarray) -> Corners:
        """An id that is seen twice is left out, since either could be the stray copy."""
        corners, ids, _ = self._detector.detectMarkers(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
        numbers: list[int] = [] if ids is None else np.ravel(ids).astype(int).tolist()
        found = zip(numbers, np.reshape(corners, (-1, 4, 2)).astype(float), strict=True)
        return {number: own for number, own in found if numbers.count(number) == 1}


def _flat(number: int, edge: float, place: Any, height: float = 0) -> Marker:
    return Marker(number, edge, pose([*place, height]), np.array(place))


def _box(centre: Any, edges: Any) -> np.ndarray:
    return centre + _SQUARE[:, :2] * edges


def _on_faces(frame: np.ndarray, edges: np.ndarray, first: int) -> Board:
    markers, outlines = [], []
    for number, (normal, up, steps) in enumerate(_NET):
        axes = facing(normal, up)
        face, printed = edges @ np.abs(axes[:, :2]), np.multiply(steps, edges[:2] + edges[2]) / 2
        outlines.append(_box(printed, face))
        if (edge := min(_FILL * face.min(), _LARGEST)) >= _SMALLEST:
            markers.append(Marker(first + number, edge, frame @ pose(axes[:, 2] * edges / 2, axes), printed))
    return Board(markers, outlines)


def _on_top(cell: Workcell, name: str, number: int) -> Board:
    """The largest marker that the flat top holds. The top's outline shows where to stick it."""
    model, data, body = cell.model, mujoco.MjData(cell.model), cell.model.body(name).id
    data.qpos[cell.free[name] : cell.free[name] + 3] = 0
    mujoco.mj_kinematics(model, data)
    geoms = solid_geoms(model, body)
    radius = (np.linalg.norm(data.geom_xpos[geoms], axis=1) + model.geom_rbound[geoms]).max()
    ticks, down = np.arange(-radius - _PIXEL, radius + 2 * _PIXEL, _PIXEL), np.array([0.0, 0, -1])

    def depth(start: np.ndarray, geom: int) -> float:
        if model.geom_type[geom] == int(mujoco.mjtGeom.mjGEOM_MESH):
            return mujoco.mj_rayMesh(model, data, geom, start, down)
        shape = data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom]
        return mujoco.mju_rayGeom(*shape, start, down, model.geom_type[geom])

    depths = np.array([[[depth(np.array([x, y, 2 * radius]), one) for one in geoms] for x in ticks] for y in ticks])
    depths = np.where(depths < 0, np.inf, depths).min(2)
    top = (depths < depths.min() + _PIXEL / 4).astype(np.uint8)
    room = cv2.distanceTransform(top, cv2.DIST_C, 3)
    row, column = np.unravel_index(room.argmax(), room.shape)
    edge = min(_FILL * (2 * float(room.max()) - 1) * _PIXEL, _LARGEST)
    marker = _flat(number, edge, (ticks[column], ticks[row]), 2 * radius - depths.min())
    marker = marker._replace(pose=pose(np.zeros(3), data.xmat[body].reshape(3, 3).T) @ marker.pose)
    outlines = cv2.findContours(top, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return Board([marker] * (edge >= _SMALLEST), [ticks[one.reshape(-1, 2)] for one in outlines])
