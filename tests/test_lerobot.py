"""The real LeRobot drives a stand-in arm and webcam, and opens a recorded dataset. No device is opened."""

import dataclasses
import io
import json
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from rigs import PICK, Picker, cell_in, truth_of
from small_arm import written

import her
from her.arms.rig import simulated
from her.arms.rig.markers import cv2
from her.arms.rig.rig_file import Device, Rig
from her.arms.rig.station import Station, real_station
from her.cli import main
from her.envs.rendering import offscreen_backend

pytestmark = pytest.mark.slow
NAMES = {"pan.pos": "shoulder_pan.pos", "lift.pos": "shoulder_lift.pos", "elbow.pos": "elbow_flex.pos"}
NAMES |= {"wrist.pos": "wrist_flex.pos", "gripper.pos": "gripper.pos"}


@pytest.fixture(scope="module", autouse=True)
def lerobot():
    return pytest.importorskip("lerobot", reason="needs LeRobot, on Python 3.12 or later: pip install 'her[lerobot]'")


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Commands get the scripted policy, whatever they name."""
    cell = cell_in(tmp_path)
    for command in ("run", "record"):
        task = SimpleNamespace(env=cell.env, close=lambda: None)
        monkeypatch.setattr(f"her.cli.{command}.open_trained", lambda *_, task=task, **__: (Picker(cell), task))
    return cell


class Capture:
    """Takes the place of OpenCV's VideoCapture, under LeRobot's own camera."""

    only, frame, reads = None, np.zeros((720, 1280, 3), np.uint8), 0
    settings = {}

    def __new__(cls, *_):
        return cls.only or super().__new__(cls)

    def isOpened(self):
        return True

    def get(self, key):
        return self.settings.get(key, 30)

    def set(self, key, value):
        self.settings[key] = value
        return True

    def read(self):
        time.sleep(0.01 if self.frame is not None else 0.1)
        self.reads += 1
        return self.frame is not None, self.frame

    def release(self):
        pass


@pytest.fixture
def bench(cell, monkeypatch):
    """Registers a `Robot` whose motors are simulated, with a simulated clock."""
    from lerobot.robots import Robot, RobotConfig
    from lerobot.utils.decorators import check_if_not_connected

    sim, capture = simulated.SimStation(cell, truth_of(cell, 2), offscreen_backend()), Capture()
    bench = SimpleNamespace(sim=sim, capture=capture, dropped=False, calibrated=True, frames=0, last_frame=np.inf)

    @dataclasses.dataclass
    class StandInConfig(RobotConfig):
        port: str
        use_degrees: bool = False
        disable_torque_on_disconnect: bool = True

    class StandIn(Robot):
        config_class, name = StandInConfig, "stand_in"
        action_features = observation_features = dict.fromkeys(NAMES.values(), float)
        is_connected, calibrate, configure = False, None, None
        is_calibrated = property(lambda _: bench.calibrated)

        def __init__(self, config):
            super().__init__(config)
            self.config = bench.config = config

        def connect(self, calibrate=True):
            self.is_connected = True
            bench.dropped |= calibrate

        @check_if_not_connected
        def get_observation(self):
            return {NAMES[key]: value for key, value in sim.robot.get_observation().items()}

        @check_if_not_connected
        def send_action(self, action):
            assert all(type(value) is float for value in action.values())
            sim.robot.send_action({own: action[theirs] for own, theirs in NAMES.items()})
            return action

        @check_if_not_connected
        def disconnect(self):
            self.is_connected = False
            bench.dropped |= self.config.disable_torque_on_disconnect

    def frame(station, read=Station.frame):
        bench.frames += 1
        unplugged = bench.frames > bench.last_frame
        capture.frame = None if unplugged else sim.webcam.read_latest()
        wanted = capture.reads + (5 if unplugged else 3)
        while capture.reads < wanted:
            time.sleep(0.002)
        return read(station)

    StandInConfig.__module__ = __name__  # where LeRobot looks for the class
    monkeypatch.setattr(sys.modules[__name__], "StandIn", StandIn, raising=False)
    monkeypatch.setattr(RobotConfig, "_choice_registry", dict(RobotConfig.get_known_choices()))
    RobotConfig.register_subclass("stand_in", StandInConfig)
    monkeypatch.setattr(Capture, "only", capture)
    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(Station, "frame", frame)
    for name in ("clock", "sleep", "set_up"):
        monkeypatch.setattr(Station, name, staticmethod(getattr(sim, name)))
    with sim.connected():
        yield bench


def test_an_so101_is_made_in_degrees_and_keeps_its_torque(tmp_path):
    robot = real_station(Device(robot="so101_follower", port=str(tmp_path / "port"), id="test"), None).robot
    motors = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
    assert list(robot.action_features) == [f"{name}.pos" for name in motors]
    assert [motor.norm_mode.name for motor in robot.bus.motors.values()] == ["DEGREES"] * 5 + ["RANGE_0_100"]
    assert (robot.config.disable_torque_on_disconnect, robot.is_connected) == (False, False)
    koch = real_station(Device(robot="koch_follower", port=str(tmp_path / "port")), None).robot
    assert koch.bus.motors["elbow_flex"].norm_mode.name == "DEGREES"
    with pytest.raises(her.InputError, match="needs --port"):
        real_station(Device(robot="so101_follower"))
    with pytest.raises(her.InputError, match=r"cannot drive a so101_folower\. Did you mean so101_follower"):
        real_station(Device(robot="so101_folower"))


def test_a_robot_is_calibrated_and_then_picks(bench, cell, tmp_path, monkeypatch, capsys):
    sim, rig = bench.sim, tmp_path / "rig.toml"
    sim.hold_card(2)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n" * 6))
    words = ["--robot=stand_in", "--port=here", "--id=mine", "--webcam=3", f"--out={rig}"]
    assert main(["calibrate", written(tmp_path, PICK), *words]) == 0
    assert max(simulated.effector_errors(cell, renamed(Rig.read(rig, cell)), sim.robot.truth)) < 0.004
    sim.webcam.in_hand = sim.webcam.on_table = []
    found, _ = sim.robot.posture(), capsys.readouterr()
    assert main(["run", "scripted", "--robot=stand_in", f"--rig={rig}", "--json"]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["done"], json.loads(out)["success_rate"], err.count("Go on?")) == (1, None, 2)
    assert (bench.config.port, bench.config.id, bench.config.use_degrees) == ("here", "mine", True)

    bench.last_frame = bench.frames + 8
    assert main(["run", "scripted", "--robot=stand_in", f"--rig={rig}", "--yes"]) == 1
    assert "The webcam was lost" in capsys.readouterr().err
    np.testing.assert_allclose(sim.robot.posture()[:-1], found[:-1], atol=0.05)

    bench.calibrated, bench.last_frame = False, np.inf
    bench.capture.frame = np.zeros((720, 1280, 3), np.uint8)
    assert main(["run", "scripted", "--robot=stand_in", f"--rig={rig}", "--yes"]) == 2
    assert "lerobot-calibrate --robot.type=stand_in --robot.port=here --robot.id=mine" in capsys.readouterr().err
    assert not bench.dropped


def renamed(rig):
    return rig.model_copy(update={"joint": [one.model_copy(update={"motor": one.name}) for one in rig.joint]})


def test_lerobot_opens_a_recorded_dataset(cell, tmp_path, monkeypatch, capsys):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    monkeypatch.setattr("lerobot.utils.constants.HF_LEROBOT_HOME", tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    words = ["record", "scripted", "--dataset=me/pick", "--format=lerobot", "--episodes=2"]
    assert main(words) == 0
    dataset = LeRobotDataset("me/pick", tmp_path / "me/pick", video_backend="pyav")
    assert (dataset.num_episodes, dataset.fps, dataset.features["action"]["names"]) == (2, 20, list(NAMES))
    first, last = dataset[0], dataset[len(dataset) - 1]
    assert first["observation.images.webcam"].shape == (3, 360, 640)
    assert (first["observation.images.webcam"] - last["observation.images.webcam"]).abs().max() > 0.3
    np.testing.assert_allclose(first["observation.state"][:-1], np.degrees(cell.home), atol=3)
    assert first["observation.state"][-1] > 80 > 50 > last["action"][-1]
    (hand,) = cell.chain.positions(np.radians(last["observation.state"].numpy()[None, :-1]))
    np.testing.assert_allclose(hand, last["observation.environment_state"], atol=0.03)
    assert (main(words), "exists already" in capsys.readouterr().err) == (2, True)

    monkeypatch.setattr("her.cli.record._PATIENCE", 2)
    outcomes = iter([True, False, False])
    monkeypatch.setattr(cell.__class__, "is_met", lambda *_: next(outcomes))
    assert main([*words, "--dataset=me/poor"]) == 1
    assert [path.name for path in (tmp_path / "me").iterdir()] == ["pick"]
