"""`her run` picks from a webcam's frames, asks before it moves, and leaves the arm parked after any fault."""

import io
import json
import signal
import sys

import numpy as np
import pytest
from helpers import ROOT, TESTS
from rigs import Picker, cell_in, truth_of

import her
from her.arms.rig import simulated
from her.arms.rig.arm import SPEED
from her.arms.rig.recording import Recorder
from her.arms.rig.running import Runner
from her.arms.rig.station import Station
from her.arms.rig.workcell import Workcell
from her.cli import main
from her.envs.rendering import offscreen_backend

STORED, RIG = str(TESTS / "fixtures/runs-v3/task-file"), str(TESTS / "fixtures/rig-v1.toml")


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    return cell_in(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def photo(cell):
    """The cube of episode 0, as it starts."""
    station = simulated.SimStation(cell, truth_of(cell), offscreen_backend())
    with station.connected():
        station.set_up("")
        return station.frame()


class Bench:
    """Logs what the arm is sent. With a photo, the webcam shows only that."""

    def __init__(self, cell, photo=None):
        self.station = station = simulated.SimStation(cell, truth_of(cell), offscreen_backend())
        self.robot, self.found, self.log = station.robot, station.robot.posture(), []
        self.runner = Runner(her.Controller(Picker(cell)), cell, station, self.robot.truth)
        send = self.robot.send_action

        def logged(action):
            assert self.robot.is_connected
            self.log.append((station.clock(), self.robot.truth.posture(action), self.robot.posture()))
            return send(action)

        self.robot.send_action = logged
        if photo is not None:
            station.webcam.connect = station.webcam.disconnect = lambda: None
            station.webcam.read_latest = lambda max_age_ms: photo

    def at_frame(self, number, fault):
        """From this frame of the episode on, `fault` is called with each, and may return another."""
        read, self.frames = self.station.webcam.read_latest, 0

        def faulty(max_age_ms):
            frame, self.frames = read(max_age_ms), self.frames + 1
            if self.frames < number:
                return frame
            self.before = len(self.log)
            return frame if (other := fault(frame)) is None else other

        self.station.webcam.read_latest = faulty

    def play(self):
        return list(self.runner.run([0], {}))

    def is_parked(self):
        return np.abs(self.robot.posture() - self.found)[:-1].max() < 0.05 and not self.robot.is_connected


def raising(error):
    def fault(*_):
        raise error

    return fault


def test_it_picks_from_frames_alone_and_puts_the_cube_back_down(cell):
    bench, heights = Bench(cell), []
    for outcome in bench.runner.run([0], {"cube": [0.22, 0.03, 0.08]}):
        assert (outcome["ending"], outcome["success"]) == ("done", True)
        cube, sleep = bench.robot.data.body("cube").xpos, bench.station.sleep
        assert np.linalg.norm(cube - [0.22, 0.03, 0.08]) < 0.01
        assert not bench.station.succeeded({"cube": [0.22, -0.03, 0.08]})
        bench.station.sleep = lambda seconds, cube=cube, sleep=sleep: (sleep(seconds), heights.append(cube[2]))
    assert heights[-1] == pytest.approx(0.015, abs=0.002)
    assert -np.diff(heights).min() < 0.012  # a dropped cube falls 30 mm in its last period
    assert bench.is_parked()


def test_a_try_goes_on_if_the_goal_is_lost_while_the_arm_settles(cell):
    bench, goals = Bench(cell), {"cube": [0.22, 0.03, 0.08]}
    runner, act, stops = bench.runner, bench.runner.act, []

    def moving_the_goal(posture, objects, goals):
        act(posture, objects, goals)
        stops.append(runner.controller.done)
        if sum(stops) == 2:
            goals["cube"] = [0.22, -0.03, 0.08]

    runner.act = moving_the_goal
    (outcome,) = runner.run([0], goals)
    assert (outcome["goals"]["cube"][1], outcome["tries"], outcome["success"]) == (-0.03, 1, True)


FAULTS = {
    "Ctrl-C": (lambda bench: signal.raise_signal(signal.SIGINT), her.Interrupted, "SIGINT"),
    "kill": (lambda bench: signal.raise_signal(signal.SIGTERM), her.Interrupted, "SIGTERM"),
    "lost camera": (raising(TimeoutError("latest frame is too old")), her.HerError, "webcam was lost"),
    "other camera": (lambda bench: np.zeros((480, 640, 3), np.uint8), her.HerError, "rig's size"),
    "stall": (lambda bench: bench.station.sleep(0.4), her.HerError, "350 ms late"),
    "slow loop": (lambda bench: bench.station.sleep(0.075), her.HerError, "25 ms late"),
    "bug": (raising(ZeroDivisionError("anything")), ZeroDivisionError, "anything"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_after_a_fault_the_arm_holds_still_and_is_then_parked_slowly(cell, photo, name):
    (fault, kind, message), bench = FAULTS[name], Bench(cell, photo)
    bench.at_frame(6, lambda frame: fault(bench))
    with pytest.raises(kind, match=message):
        bench.play()
    times, targets, measured = map(
        np.array, zip(*bench.log[bench.before + (name in ("stall", "slow loop")) :], strict=True)
    )
    assert np.abs(targets[0] - measured[0])[:-1].max() < 0.035 < np.abs(measured[0] - bench.found)[:-1].max()
    assert times[1] - times[0] > 0.45
    assert (np.abs(np.diff(targets[:, :-1], axis=0)).max(1) <= 1.01 * SPEED * np.diff(times)).all()
    assert bench.is_parked()


@pytest.mark.slow
def test_after_a_failed_try_it_looks_again_and_tries_once_more(cell):
    bench = Bench(cell)
    covered = [np.zeros((720, 1280, 3), np.uint8)] * 2  # at home, and when the hand has risen for a look
    bench.at_frame(1, lambda frame: covered.pop() if covered else None)
    assert [(one["ending"], one["tries"], one["success"]) for one in bench.play()] == [("done", 2, True)]


def test_a_fault_on_the_way_home_leads_back_the_same_way(cell, photo):
    bench = Bench(cell, photo)
    read = bench.robot.get_observation
    glitches = [ConnectionError("Incorrect status packet!")]
    bench.robot.get_observation = lambda: raising(glitches.pop())() if glitches and len(bench.log) == 10 else read()
    with pytest.raises(her.HerError, match="does not answer: Incorrect status packet"):
        bench.play()
    targets = np.array([target for _, target, _ in bench.log])
    assert max(np.abs(targets[:10] - back).max(1).min() for back in targets[11:-2]) < 0.2
    assert bench.is_parked()


@pytest.mark.parametrize("obstacle", ["Ctrl-C", "bus", "blocked"])
def test_an_arm_that_cannot_be_parked_holds_where_it_is_and_says_so(cell, photo, obstacle, capsys):
    bench = Bench(cell, photo)
    sleep = bench.station.sleep

    def hindered(seconds):
        sleep(seconds)
        if obstacle == "Ctrl-C":
            signal.raise_signal(signal.SIGINT)

    def fault(frame):
        bench.station.sleep = hindered
        if obstacle == "bus":
            bench.robot.get_observation = raising(ConnectionError("no status packet"))
        if obstacle == "blocked":
            bench.robot.model.dof_damping[:4] = 1e4
        raise TimeoutError("latest frame is too old")

    bench.at_frame(6, fault)
    with pytest.raises(her.HerError, match="webcam was lost"):
        bench.play()
    assert "NOT parked" in capsys.readouterr().err
    sleep(1)
    assert np.abs(bench.log[-1][1] - bench.robot.posture())[:-1].max() < 0.05


def test_the_arm_stays_put_if_it_sees_no_cube_and_refuses_one_under_the_table(cell, photo):
    bench = Bench(cell, np.zeros_like(photo))
    assert [(one["ending"], one["tries"], one["seconds"]) for one in bench.play()] == [("lost", 2, 0)]
    bench = Bench(cell, photo)
    camera = bench.robot.truth.camera
    lower = camera.model_copy(update={"position": tuple(np.subtract(camera.position, [0, 0, 0.04]))})
    rig = bench.robot.truth.model_copy(update={"camera": lower})
    with pytest.raises(her.HerError, match=r"under the table\. If the webcam has moved"):
        list(Runner(her.Controller(Picker(cell)), cell, bench.station, rig).run([0], {}))
    assert bench.is_parked()


@pytest.mark.parametrize("answer", ["", "\n", "no\n"])
def test_a_real_arm_is_sent_nothing_until_its_owner_says_yes(cell, photo, answer, monkeypatch, capsys):
    bench = Bench(cell, photo)
    station = Station(bench.station.device, bench.robot, bench.station.webcam)
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"Yes\n{answer}"))
    with pytest.raises(her.HerError, match="answer was not yes"):
        list(Runner(bench.runner.controller, cell, station, bench.robot.truth).run([0], {}))
    assert f"pan: from {np.degrees(bench.found[0]):.0f} to " in capsys.readouterr().err
    assert (bench.log, bench.robot.is_connected) == ([], False)


def test_a_recording_has_each_frame_with_its_readings_and_the_targets_that_followed(cell):
    rig = simulated.faultless_rig(cell)
    (frames,) = Recorder(her.Controller(Picker(cell)), cell, rig).films([0], offscreen_backend())
    states, actions = (
        np.array([rig.posture(own) for own in part]) for part in zip(*(one[:2] for one in frames), strict=True)
    )
    np.testing.assert_allclose(states[0, :-1], cell.home, atol=0.05)
    assert np.abs(states[2:] - actions[:-2])[:, :-1].mean() < np.abs(states[:-2] - actions[2:])[:, :-1].mean()
    goal = [*frames[-1].goal.values()]
    assert np.linalg.norm(cell.chain.positions(states[-1:, :-1])[0] - goal) < 0.03
    red = np.argwhere(frames[-1].image[..., 0] > 2.0 * frames[-1].image[..., 1] + 20).mean(0)[::-1]
    seen = rig.camera.project((np.linalg.inv(rig.camera.pose) @ [*goal, 1])[:3]) / 2
    assert (frames[-1].image.shape, np.linalg.norm(red - seen) < 30) == ((360, 640, 3), True)


@pytest.mark.parametrize(
    "job", ["bin", "tee", "drawer", *(pytest.param(one, marks=pytest.mark.slow) for one in ("door", "stack", "tidy"))]
)
def test_each_kind_of_goal_reaches_the_controller_as_it_was_drawn(job):
    cell = Workcell(her.make_env(ROOT / f"docs/examples/jobs/{job}.toml"))
    policy, seen = Picker(cell), []
    policy.act = lambda observation: seen.append(observation["desired_goal"]) or np.zeros(policy.size)
    cell.horizon, rig = 1, simulated.faultless_rig(cell)
    (outcome,) = Recorder(her.Controller(policy), cell, rig).run([3], {})
    np.testing.assert_allclose(seen[0], cell.env.goal, atol=0.002)
    assert (outcome["ending"], outcome["success"]) == ("timeout", False)
    if cell.layout.handles:
        with pytest.raises(her.InputError, match="tracks only free objects"):
            next(Runner(her.Controller(policy), cell, simulated.SimStation(cell, rig, None), rig).run([3], {}))


def test_the_command_reports_each_episode(capsys):
    words = ["run", STORED, "--robot=sim", f"--rig={RIG}", "--env-kwargs", "horizon=2", "--json"]
    assert main([*words, "--goal=cube=0.2,0.05,0.015"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(one["goals"], one["ending"]) for one in result["episodes"]] == [({"cube": [0.2, 0.05, 0.015]}, "timeout")]
    assert (result["done"], result["success_rate"]) == (0, 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", STORED, "--robot=so101_follower"], "needs --rig"),
        (["run", STORED, "--robot=so101_follower", f"--rig={RIG}"], "is for --robot koch_follower"),
        (["run", STORED, "--robot=koch_follower", f"--rig={RIG}"], "pip install 'her[lerobot]'"),
        (["run", STORED, "--robot=sim", "--port=COM3"], "Leave those flags out"),
        (["run", STORED, "--robot=sim", "--goal=0.2,0,0"], "--goal takes each name once"),
        (["run", STORED, "--robot=sim", "--goal=cub=0.2,0,0.015"], "Did you mean cube?"),
        (["run", STORED, "--robot=sim", "--goal=cube=200,0,15"], "outside the workspace"),
        (["calibrate", "FetchPush-v4", "--robot=sim"], "is not a task file"),
        (["record", STORED, "--dataset=me/push", "--format=lerobot"], "pip install 'her[lerobot]'"),
        (["record", STORED, "--dataset=me/push", "--format=lerobot", "--noise=0.1"], "holds only successes"),
    ],
)
def test_bad_input_is_refused_before_anything_moves(words, message, monkeypatch, capsys):
    for name in ["lerobot", *(name for name in sys.modules if name.startswith("lerobot."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(Station, "connected", raising(AssertionError("connected")))
    assert main(words) == 2
    assert message in capsys.readouterr().err
