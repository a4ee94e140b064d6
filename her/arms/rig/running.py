"""The loop of `her run`: go home, find the objects, act at the trained pace, and go home again."""

import collections
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from her.arms.deploy.controller import Controller
from her.arms.rig.arm import Arm
from her.arms.rig.rig_file import Rig
from her.arms.rig.station import Station
from her.arms.rig.tracking import Tracker
from her.arms.rig.workcell import Workcell
from her.errors import HerError, InputError
from her.policies.pacing import Pace

_HORIZONS = 1.5  # a try's limit, since a real arm is slower than its model
_HOMING_SECONDS = 40
_LOST_SECONDS = 1.0
_STALL_SECONDS = 0.25  # one turn of the loop may be this late
_SLOW_SHARE, _SLOW_TURNS = 0.25, 10  # and so many in a row may be late by this share of the period, on average
_SETTLING_SECONDS = 0.5
_AT_REST = 0.008  # radians, which is a few counts of an encoder
_LOOKING_HEIGHT = 0.3  # of the arm's reach, at which the hand is out of the webcam's way


class Runner:
    tries = 2  # in an episode

    def __init__(self, controller: Controller, cell: Workcell, station: Station, rig: Rig) -> None:
        self.controller, self.cell, self.station = controller, cell, station
        if controller.policy.origin.get("camera"):
            raise InputError("This policy sees through --camera, and not by poses. Use one that was trained without.")
        self.arm = Arm(station, rig)
        self.tracker = Tracker(cell, rig.camera) if station.webcam and rig.camera else None
        self._home = np.append(cell.home, 0)
        self._to_home = 0  # the postures of the way back that lead from where the arm was found to its home

    def run(self, seeds: Sequence[int], given: Mapping[str, Any]) -> Generator[dict[str, Any], None, None]:
        """Yields each episode's outcome. Close it to park the arm early."""
        cell, station, arm = self.cell, self.station, self.arm
        self._require_goals(cell.new_episode(seeds[0], given))
        station.ask("LeRobot turns the motors off for a moment as it connects, so rest the arm or hold it.")
        with station.connected(), arm.attended():
            arm.way_back = [arm.read()]
            self.controller.reset()
            first = self.controller.home(cell.readings(arm.way_back[0]))  # it refuses readings that cannot be true
            station.ask(self._plan(arm.way_back[0], len(seeds)))
            arm.glide(cell.posture(first))  # or a gripper that the task keeps closed would snap shut
            self._go_home()
            for number, seed in enumerate(seeds, 1):
                goals = cell.new_episode(seed, given)
                places = "; ".join(f"{name} to {np.round(goal, 3).tolist()}" for name, goal in goals.items())
                station.set_up(f"Episode {number}{places and ': '}{places}. Set the table up, and stand clear.")
                yield self._episode(goals)
                self._withdraw()

    def see(self, posture: np.ndarray) -> dict[str, Any]:
        assert self.arm.sent is not None
        return self.tracker(self.station.frame(), posture, self.arm.sent) if self.tracker else {}

    def act(self, posture: np.ndarray, objects: dict[str, Any], goals: dict[str, Any]) -> None:
        joints = self.cell.readings(posture) | self.scene_joints()
        self.arm.send(self.cell.posture(self.controller.act(joints, objects, goals)))

    def scene_joints(self) -> dict[str, float]:
        """The positions of the task's drawers, doors and levers."""
        for name in self.controller.scene_joints:
            raise InputError(f"The webcam tracks only free objects, and not the joint {name}. Use her.Controller.")
        return {}

    def is_holding(self) -> bool:
        return bool(self.tracker and any(track.in_hand is not None for track in self.tracker.tracks.values()))

    def _require_goals(self, goals: dict[str, Any]) -> None:
        """Tries them on the Controller before anything is connected."""
        self.controller.reset()
        joints = self.cell.readings(np.append(self.cell.home, 0)) | self.scene_joints()
        self.controller.act(joints, dict.fromkeys(self.cell.objects), goals)

    def _plan(self, posture: np.ndarray, episodes: int) -> str:
        cell = self.cell
        low, high = np.round(cell.layout.workspace, 2).tolist()
        moves = zip(cell.joints, np.degrees(posture[:-1]), np.degrees(cell.home), strict=True)
        return "\n".join(
            [
                "The arm will move slowly to its start pose:",
                *(f"  {name}: from {now:.0f} to {then:.0f} degrees" for name, now, then in moves),
                f"It will play {episodes} episode{'s' * (episodes > 1)} at up to {cell.layout.speed:g} m/s along each "
                f"axis, with its effector between {low} and {high}.",
                "Then, or on Ctrl-C or any fault, it will go back to this pose. It does not see obstacles or people, "
                "so keep a hand near its power switch.",
            ]
        )

    def _go_home(self) -> None:
        """The first way there is kept, since it is known to be a way back."""
        arm, controller = self.arm, self.controller
        if self._to_home:
            arm.way_back.append(self._home)
        controller.reset()
        for _ in self._turns(round(_HOMING_SECONDS / controller.period)):
            arm.send(self.cell.posture(controller.home(self.cell.readings(arm.read()))))
            assert arm.sent is not None
            if not self._to_home:
                arm.way_back.append(arm.sent)
            arm.require_following()
            if controller.at_home:
                self._to_home, self._home = len(arm.way_back), arm.sent
                return
        raise HerError("The arm does not reach its start pose. Check that nothing blocks it or its gripper.")

    def _episode(self, goals: dict[str, Any]) -> dict[str, Any]:
        """A try that fails may rest on a wrong guess of a hidden object, so the next starts with a fresh look."""
        tries, ending, steps = 0, "", 0
        while ending != "done" and tries < self.tries:
            if tries:
                self._withdraw()
            ending, taken = self._play(goals) if self._find_objects() else ("lost", 0)
            tries, steps = tries + 1, steps + taken
            if ending != "done":
                self.arm.hold()
        self.station.sleep(_SETTLING_SECONDS)
        outcome = {
            "goals": goals,
            "ending": ending,
            "tries": tries,
            "seconds": round(steps * self.controller.period, 6),
        }
        return outcome | {"success": self.station.succeeded(goals)}

    def _withdraw(self) -> None:
        self.arm.retreat(self._to_home - 1)
        self._go_home()

    def _find_objects(self) -> bool:
        """If the hand hides one, it rises out of the way for a look."""
        cell, arm, tracker = self.cell, self.arm, self.tracker
        if not tracker:
            return True
        tracker.reset()
        poses = self.see(arm.read())
        if any(pose is None for pose in poses.values()):
            arm.glide(cell.raised(self._home, cell.table + _LOOKING_HEIGHT * cell.reach))
            self.station.sleep(_SETTLING_SECONDS)
            poses = self.see(arm.read())
            arm.glide(self._home)
        for name, pose in poses.items():
            if pose is not None and (depth := -tracker.height(name, pose)) > tracker.tracks[name].size / 2:
                raise HerError(
                    f"The webcam sees {name} {1000 * depth:.0f} mm under the table. If the webcam has moved, calibrate "
                    "again. Otherwise check that the markers are printed at actual size."
                )
        return all(pose is not None for pose in poses.values())

    def _play(self, goals: dict[str, Any]) -> tuple[str, int]:
        arm, controller = self.arm, self.controller
        lost, done, held, resting = 0.0, 0.0, False, self._home
        for step in self._turns(round(_HORIZONS * self.cell.horizon)):
            posture = arm.read()
            objects = self.see(posture)
            self.act(posture, objects, goals)
            held = self._mark_way_back(held)
            lost = (lost + controller.period) * any(pose is None for pose in objects.values())
            # A soft arm coasts on after its targets have stopped, and may push the object past its goal.
            stays = controller.done and np.abs(posture - resting)[:-1].max() < _AT_REST
            done, resting = (done + controller.period, resting) if stays else (0.0, posture)
            if done > _SETTLING_SECONDS or lost > _LOST_SECONDS:
                return "done" if done else "lost", step
        return "timeout", step

    def _mark_way_back(self, held: bool) -> bool:
        """It leads up and home. If an object is held, it first retraces the carry, and lets go where that began."""
        arm, holds = self.arm, self.is_holding()
        assert arm.sent is not None
        if not (held and holds):
            released = np.append(arm.sent[:-1], self._home[-1])
            height = self.cell.chain.positions(self._home[None, :-1])[0, 2]
            arm.way_back[self._to_home :] = [self.cell.raised(released, height), released]
        if holds:
            arm.way_back.append(arm.sent)
        return holds

    def _turns(self, count: int) -> Iterator[int]:
        period = self.controller.period
        recent = collections.deque([0.0] * _SLOW_TURNS, _SLOW_TURNS)
        for turn, late in zip(range(1, count + 1), Pace(period, self.station.clock, self.station.sleep), strict=False):
            recent.append(min(late, period))
            if late > _STALL_SECONDS or np.mean(recent) > _SLOW_SHARE * period:
                raise HerError(
                    f"The loop is {1000 * late:.0f} ms late for its period of {1000 * period:.0f} ms. Close other "
                    "programs, or train with a longer period."
                )
            yield turn
