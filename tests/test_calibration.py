"""`her calibrate` finds a simulated rig's faults, refuses a poor fit, and writes a file that stays readable."""

import json

import numpy as np
import pytest
from helpers import ROOT, TESTS
from rigs import PICK, cell_in, truth_of
from small_arm import ARM, edited, written

import her
from her.arms.rig import calibration, fit, markers, simulated
from her.arms.rig.calibration import calibrate
from her.arms.rig.poses import from_vector, moved
from her.arms.rig.rig_file import Device, Lens, Rig
from her.cli import main

STORED = TESTS / "fixtures/rig-v1.toml"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    return cell_in(tmp_path_factory.mktemp("arm"))


def projecting(cell, monkeypatch, seed=0, scale=1.0):
    """A station whose markers' corners are computed, since drawing them takes longer."""
    station = simulated.SimStation(cell, truth_of(cell, seed), "unused")
    station.hold_card(seed)
    webcam, camera, rng = station.webcam, station.robot.truth.camera, np.random.default_rng(0)

    def found(frame):
        (hand,) = cell.hands(station.robot.posture()[None, :-1])
        boards = webcam.on_table + [(board, hand @ place) for board, place in webcam.in_hand]
        seen = [(one, np.linalg.inv(camera.pose) @ place) for board, place in boards for one in board.markers]
        return {one.id: camera.project(moved(at, scale * one.corners)) + rng.normal(0, 0.3, (4, 2)) for one, at in seen}

    webcam.connect = webcam.disconnect = lambda: None
    webcam.read_latest = lambda max_age_ms: np.empty((720, 1280, 0))
    monkeypatch.setattr(markers, "Detector", lambda: found)
    return station


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3, 4))])
def test_it_finds_the_camera_the_zeros_and_the_reversed_joint(cell, seed, tmp_path, capsys):
    out = tmp_path / "rig.toml"
    assert main(["calibrate", written(tmp_path, PICK), "--robot=sim", f"--seed={seed}", f"--out={out}", "--json"]) == 0
    result, rig, truth = json.loads(capsys.readouterr().out), Rig.read(out, cell), truth_of(cell, seed)
    assert [one.sign for one in rig.joint] == [one.sign for one in truth.joint] != [1] * 4
    np.testing.assert_allclose([one.zero for one in rig.joint], [one.zero for one in truth.joint], atol=0.03)
    np.testing.assert_allclose(rig.camera.position, truth.camera.position, atol=0.005)
    assert rig.camera.focal == pytest.approx(truth.camera.focal, rel=0.01)
    assert max(result["true_error"], result["true_error_to_camera"], result["error"]) < 0.004
    assert rig.sim == truth.sim
    assert main(["calibrate", written(tmp_path, PICK), "--robot=sim", f"--out={out}"]) == 2
    assert "exists already" in capsys.readouterr().err


def test_the_true_error_shows_a_wrong_zero_and_a_wrong_camera(cell):
    truth = truth_of(cell)
    signs, zeros = np.array([[one.sign, one.zero] for one in truth.joint]).T
    assert max(simulated.effector_errors(cell, truth, truth)) < 1e-5
    farthest = np.hypot(*cell.layout.workspace[1][:2])
    turned = simulated.effector_errors(cell, truth.with_joints(signs, zeros + np.eye(4)[0] * 0.02), truth)
    assert turned == pytest.approx([0.02 * farthest] * 2, rel=0.1)
    camera = truth.camera.model_copy(update={"position": tuple(np.add(truth.camera.position, [0, 0.003, 0.004]))})
    moved_camera = simulated.effector_errors(cell, truth.model_copy(update={"camera": camera}), truth)
    assert moved_camera == pytest.approx([0, 0.005], abs=1e-5)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("print", "printed at 94%"),
        pytest.param("slip", "card .*cannot slip", marks=pytest.mark.slow),
        ("sheet", "sheet lies the right way round"),
        ("no card", "does not see the whole card"),
    ],
)
def test_a_poor_fit_is_refused_and_the_arm_goes_back(cell, monkeypatch, fault, message):
    station = projecting(cell, monkeypatch, scale=0.94 if fault == "print" else 1)
    webcam, start, sleep = station.webcam, station.robot.posture(), station.sleep
    if fault == "sheet":
        webcam.on_table = [(board, at @ from_vector(np.eye(6)[2] * np.pi / 2)) for board, at in webcam.on_table]
    if fault == "no card":
        webcam.in_hand = []

    def slipping(seconds):
        sleep(seconds)
        if fault == "slip" and 25 < station.clock() < 26:
            webcam.in_hand = [(board, at @ from_vector(np.eye(6)[3] * 0.003)) for board, at in webcam.in_hand]

    station.sleep = slipping
    with pytest.raises(her.HerError, match=message):
        calibrate(cell, station)
    np.testing.assert_allclose(station.robot.posture()[:-1], start[:-1], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_arm_and_the_card_touch_nothing_whichever_joint_is_reversed(cell, monkeypatch, seed):
    station = projecting(cell, monkeypatch, seed)
    robot, sleep, ((card, place),) = station.robot, station.sleep, station.webcam.in_hand
    fingers = {robot.model.body(name).id for name in ("left", "right")}

    def watching(seconds):
        sleep(seconds)
        assert moved(cell.hands(robot.posture()[None, :-1])[0] @ place, card.points)[:, 2].min() > 0.01
        pairs = map(set, robot.model.geom_bodyid[robot.data.contact.geom].tolist())
        assert all(pair in (fingers, {0, robot.model.body("cube").id}) for pair in pairs)

    station.sleep = watching
    assert [one.sign for one in calibrate(cell, station).rig.joint] == [one.sign for one in robot.truth.joint]


@pytest.mark.slow
def test_a_direction_that_the_first_moves_leave_in_doubt_is_settled_by_wider_ones(cell, monkeypatch):
    station, counts = projecting(cell, monkeypatch), []
    monkeypatch.setattr(fit, "_CLEAR_WIN", 1000)  # as if the first views were poor

    def counted(fits, views):
        counts.append(len(fits))
        monkeypatch.setattr(fit, "_CLEAR_WIN", 2)
        return fit.contenders(fits, views)

    monkeypatch.setattr(calibration, "contenders", counted)
    assert [one.sign for one in calibrate(cell, station).rig.joint] == [one.sign for one in station.robot.truth.joint]
    assert counts[0] > counts[1] == 1


def test_a_lens_projects_as_opencv_does():
    lens = Lens(size=(1280, 720), focal=1000, centre=(640, 360), distortion=(0.1, -0.2))
    point = np.array([[0.3, 0.4, 1.0]])
    np.testing.assert_allclose(lens.project(point), [[640 + 303.75, 360 + 405]])  # 1 + 0.1 / 4 - 0.2 / 16 = 1.0125
    theirs = markers.cv2.projectPoints(point, np.zeros(3), np.zeros(3), *lens.opencv)[0]
    np.testing.assert_allclose(lens.project(point), theirs[0])


def test_a_rig_file_of_version_1_keeps_its_meaning(cell, tmp_path):
    rig = Rig.read(STORED, cell)
    assert (rig.robot, rig.port, rig.id, rig.webcam) == ("koch_follower", "/dev/ttyACM0", "left", 2)
    motors = {"shoulder_pan.pos": 0, "shoulder_lift.pos": 90, "elbow_flex.pos": 90, "wrist_flex.pos": -45}
    posture = [0.02, -0.05 - np.pi / 2, 0.03 + np.pi / 2, -np.pi / 4, 0.25]
    np.testing.assert_allclose(rig.posture(motors | {"gripper.pos": 25}), posture)
    assert rig.motors(np.array(posture), True) == pytest.approx(motors | {"gripper.pos": 25})
    # The camera is half a metre above (0.2, 0), and looks straight down.
    seen = rig.camera.project(moved(np.linalg.inv(rig.camera.pose), np.array([[0.25, 0, 0]])))
    np.testing.assert_allclose(seen, [[640 + 100 * (1 + 0.1 * 0.01 - 0.2 * 1e-4), 360]], atol=1e-3)
    rig.write(tmp_path / "again.toml")
    assert Rig.read(tmp_path / "again.toml", cell) == rig


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = 1", "format_version = 2", "from a newer release"),
        ("sign = -1", "sign = -2", "joint.1.sign"),
        ("zero = 0.02", "zero = nan", "joint.0.zero"),
        ("[camera]", "[lens]", "camera.size"),
        ('"elbow"', '"knee"', "another model"),
    ],
)
def test_a_faulty_rig_file_is_refused(cell, tmp_path, old, new, message):
    (tmp_path / "rig.toml").write_text(edited(STORED.read_text(), old, new))
    with pytest.raises(her.InputError, match=message):
        Rig.read(tmp_path / "rig.toml", cell)


def test_a_rig_file_is_refused_for_a_model_with_other_zeros(tmp_path):
    other = cell_in(tmp_path, model=edited(ARM, '<joint name="pan"', '<joint name="pan" ref="0.2"'))
    with pytest.raises(her.InputError, match="another model"):
        Rig.read(STORED, other)


def test_motors_are_paired_with_joints_by_name_or_else_by_order(cell):
    def paired(*names):
        rig = Rig.uncalibrated(cell, Device(robot="arm"), [f"{name}.pos" for name in names])
        return [one.motor for one in rig.joint]

    assert paired("wrist", "gripper", "pan", "elbow", "lift") == ["pan", "lift", "elbow", "wrist"]
    assert paired("a", "b", "c", "d", "gripper") == ["a", "b", "c", "d"]
    with pytest.raises(her.InputError, match="Use the model of this arm"):
        paired("a", "b", "c", "d", "e", "gripper")


def test_the_published_figures_are_those_that_the_commands_printed():
    page = (ROOT / "docs/results/rig.md").read_text()

    def printed(name):
        return json.loads((ROOT / f"results/rig/{name}.json").read_text())

    for arm, name in (("so101", "SO-101"), ("panda", "Panda")):
        runs = [printed(f"calibrate-{arm}-seed{seed}") for seed in (1, 2, 3)]
        cells = [
            "; ".join(f"{1000 * one[key]:.1f}" for one in runs)
            for key in ("true_error", "true_error_to_camera", "error")
        ]
        assert f"| {name} | {' | '.join(cells)} |" in page
        for task in ("push", "pick"):
            episodes = printed(f"run-{arm}-{task}")["episodes"]
            won, first, done = np.array(
                [[one["success"], one["tries"] == 1, one["ending"] == "done"] for one in episodes]
            ).T
            assert f"| {name} | {task.title()} | {won.sum()} | {(won & first).sum()} | {(done & ~won).sum()} |" in page
