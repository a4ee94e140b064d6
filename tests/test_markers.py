"""Markers are printed to scale, and the tracker finds the objects that carry them."""

import re

import numpy as np
import pytest
from helpers import run
from matplotlib.backends.backend_agg import FigureCanvasAgg
from rigs import PICK, cell_in, truth_of
from scipy.spatial.transform import Rotation
from small_arm import ARM, edited, written

import her
from her.arms.rig import markers, printing, simulated
from her.arms.rig.poses import moved, pose
from her.arms.rig.tracking import Tracker
from her.cli import main
from her.envs.rendering import offscreen_backend

BLANK = np.full((720, 1280, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    return cell_in(tmp_path_factory.mktemp("cube"))


@pytest.fixture(scope="module")
def station(cell):
    station = simulated.SimStation(cell, truth_of(cell), offscreen_backend())
    with station.connected():
        yield station


def with_object(folder, geoms):
    body = f'<body name="cube" pos="0.2 0 0.015"><freejoint/>{geoms}</body></worldbody>'
    return cell_in(folder, edited(PICK, "size = 0.03\n", ""), edited(ARM, "</worldbody>", body))


def on_paper(page):
    """Each marker's corners in metres, from the page's middle and with y up, as a scanner finds them."""
    page.set_dpi(100)
    picture, size = FigureCanvasAgg(page).print_to_buffer()
    found = markers.Detector()(np.frombuffer(picture, np.uint8).reshape(*size[::-1], 4)[..., :3].copy())
    return {
        id_: (own + markers.outward(own) / 2 + 0.5 - np.array(size) / 2) * [254e-6, -254e-6]
        for id_, own in found.items()
    }


def test_the_pdf_has_pages_that_fit_a4_and_letter(tmp_path, capsys):
    assert main(["markers", written(tmp_path, PICK), "--out", str(tmp_path / "m.pdf")]) == 0
    boxes = re.findall(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", (tmp_path / "m.pdf").read_bytes())
    np.testing.assert_allclose(np.array(boxes, float) * 25.4 / 72, [[210, 279.4]] * 3, atol=0.01)
    assert "actual size" in capsys.readouterr().out


def test_the_sheet_and_the_card_are_printed_as_the_fit_assumes(cell):
    for page, board, edge in zip(
        printing.pages(cell), (markers.sheet(), markers.card(cell)), (0.045, 0.024), strict=False
    ):
        found = on_paper(page)
        printed = np.concatenate([found[marker.id] for marker in board.markers])
        np.testing.assert_allclose(printed[1] - printed[0], [edge, 0], atol=3e-4)
        np.testing.assert_allclose(printed - printed.mean(0), (board.points - board.points.mean(0))[:, :2], atol=3e-4)


def test_a_printed_net_folds_into_the_markers_that_the_tracker_expects(tmp_path):
    x, y, z = 0.02, 0.0125, 0.015
    block = with_object(tmp_path, f'<geom type="box" size="{x} {y} {z}"/>')
    board, found = markers.on_objects(block)["cube"], on_paper(printing.pages(block)[2])
    top = found[board.markers[0].id].mean(0)

    def folded(u, v):
        if abs(u) > x:
            return np.sign(u) * x, v, z - (abs(u) - x)
        if v < -y - 2 * z:
            return u, -y - (v + y + 2 * z), -z
        return (u, np.sign(v) * y, z - (abs(v) - y)) if abs(v) > y else (u, v, z)

    assert len(found) == 6
    for marker in board.markers:
        np.testing.assert_allclose([folded(*corner) for corner in found[marker.id] - top], marker.corners, atol=4e-4)


def test_any_other_shape_gets_the_largest_marker_that_its_flat_top_holds(tmp_path):
    bar = '<geom type="box" size="0.015 0.015 0.01" pos="0.02 0 0"/><geom type="box" size="0.01 0.005 0.01"/>'
    (marker,) = markers.on_objects(with_object(tmp_path, bar))["cube"].markers
    np.testing.assert_allclose(marker.pose[:3, 3], [0.02, 0, 0.01], atol=1e-3)
    assert marker.edge == pytest.approx(0.75 * 0.03, abs=1e-3)
    with pytest.raises(her.InputError, match="cube has no flat top"):
        markers.on_objects(with_object(tmp_path, '<geom type="sphere" size="0.015"/>'))


@pytest.mark.parametrize("seed", range(8))
def test_a_cube_on_any_face_is_found_and_told_as_upright(cell, station, seed):
    cell.new_episode(seed, {})
    yaw, address = np.random.default_rng(seed).uniform(-0.7, 0.7), cell.free["cube"]
    turn = Rotation.from_euler("z", yaw) * Rotation.create_group("O")[3 * seed]
    cell.env.data.qpos[address + 3 : address + 7] = np.roll(turn.as_quat(), 1)
    station.set_up("")
    posture = station.robot.posture()
    seen = Tracker(cell, station.robot.truth.camera)(station.frame(), posture, posture)["cube"]
    np.testing.assert_allclose(seen[:3, 3], cell.env.data.qpos[address : address + 3], atol=0.002)
    np.testing.assert_allclose(seen[:3, :3], Rotation.from_euler("z", yaw).as_matrix(), atol=0.05)


def test_a_cube_on_a_thin_mat_is_not_taken_to_lie_on_the_table(tmp_path):
    mat = '<geom type="box" size="0.1 0.1 0.002" pos="0.22 0 0.002"/></worldbody>'
    cell = cell_in(tmp_path, PICK.replace("0.015]", "0.019]"), edited(ARM, "</worldbody>", mat))
    tracker, place = Tracker(cell, camera := truth_of(cell).camera), pose([0.22, 0.02, 0.019])
    seen = np.linalg.inv(camera.pose) @ place
    corners = {one.id: camera.project(moved(seen, one.corners)) for one in markers.on_objects(cell)["cube"].markers[:1]}
    np.testing.assert_allclose(tracker.located("cube", corners)[:3, 3], place[:3, 3], atol=0.001)


def hidden_while(cell, station, offsets, opening, target):
    """Sees the cube once. Returns that pose, and its estimate after the hand has gone unseen through these offsets."""
    cell.new_episode(1, {})
    station.set_up("")
    tracker, posture = Tracker(cell, station.robot.truth.camera), station.robot.posture()
    first = tracker(station.frame(), posture, posture)["cube"]
    for joints in cell.pointing_at(first[:3, 3] + offsets):
        last = tracker(BLANK, np.append(joints, opening), np.append(joints, target))["cube"]
    return first, last


@pytest.mark.parametrize(
    ("opening", "target", "path", "move"),
    [
        (0.4, 0, [(0, 0, 0)] * 3 + [(0, 0.02, 0.05)], (0, 0.02, 0.05)),  # held
        (0.9, 0.9, [(0, 0, 0)] * 3 + [(0, 0.01, 0.02)], (0, 0, 0)),  # between open fingers
        (0, 0, [(0, y, 0) for y in np.linspace(-0.04, 0.01, 11)], (0, 0.0335, 0)),  # pushed: 10 + 15 + 8.5 mm
    ],
)
def test_a_hidden_cube_moves_with_the_hand_only_if_that_holds_or_pushes_it(cell, station, opening, target, path, move):
    first, last = hidden_while(cell, station, np.array(path), opening, target)
    np.testing.assert_allclose(last[:3, 3] - first[:3, 3], move, atol=0.002)


def test_a_cube_that_vanishes_in_plain_view_is_lost(cell, station):
    away = -moved(station.robot.truth.camera.pose, np.zeros((1, 3)))[0, 1]
    assert hidden_while(cell, station, np.tile([0, np.sign(away) * 0.12, 0.02], (9, 1)), 1, 1)[1] is None


def test_without_opencv_the_commands_say_what_to_install():
    script = """
import sys
sys.modules["cv2"] = None
from her.cli import main
assert [main([command, "--help"]) for command in ("markers", "calibrate", "run")] == [2, 2, 2]
"""
    assert run(program=("-c", script)).stderr.count("pip install 'her[markers]'") == 3
