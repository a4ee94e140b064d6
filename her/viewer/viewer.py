"""Joins the episode that is being played to the page, and does what the user asks."""

import functools
import queue
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from her.envs.task import Task
from her.policies.goal_policy import GoalPolicy
from her.policies.loading import role_of
from her.policies.policy import Policy
from her.viewer.dragging import Drag, Pointer, goal_bounds, object_bounds
from her.viewer.following import FollowedRun
from her.viewer.panel import Panel
from her.viewer.picture import Picture
from her.viewer.play import Play
from her.viewer.private_server import private_server
from her.viewer.simulation import is_free

TICK = 0.04  # seconds between two pictures
_REST = 0.8  # seconds for which an episode's last step stays in view
_MOST_TRIED = 200  # episodes, in one search for a failure
_PANEL_SECONDS = 0.3  # between its changes while an episode plays, since each costs the browser time
_VERDICTS = {True: "Success", False: "Not at the goal", None: "No verdict in this step"}


class Viewer:
    """The browser's events arrive on other threads, so they wait in a queue until `tick` runs them."""

    def __init__(self, task: Task, policy: Policy | None, port: int, actor: Any = None) -> None:
        self.play = Play(task)
        self._run = FollowedRun(policy, task, actor) if policy else None
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._held: dict[str | int, tuple[Drag, Callable[[], object]]] = {}
        self._tried: int | None = None  # the episodes that have succeeded, during a search for a failure
        self._note = ""
        self._critic: Any = None
        self._values = np.zeros(0)
        self._charted: Any = None  # the frame up to which there are values
        self._panel_due = self._values_due = 0.0
        self._owed = 0.0  # the seconds that are yet to be played
        self.time = 0  # the step that is shown
        self.server = server = private_server(port)
        self.picture = Picture(server, self.play, self._dragged)
        self.panel = Panel(server, policy is not None, lambda *use: self._events.put(lambda: self.use(*use)))
        if task.action_spec.discrete:
            self.panel.forbid_delay()
        self._begin(1)
        self._show()

    def tick(self) -> None:
        """Plays for one `TICK`, unless it is paused, and shows the result."""
        play, panel = self.play, self.panel
        while not self._events.empty():
            self._events.get()()
        if panel.conditions != play.conditions:
            self._begin(play.number)
        self._hold()
        if self._tried is not None:
            self._search()
        elif not panel.paused.value:
            self._owed += TICK
            while self._owed >= play.period - 1e-9 and self._advance():
                self._owed -= play.period
            if self._at_end and self._owed > _REST + play.period:
                self._owed = 0
                if panel.repeats.value and not self._held:
                    self._begin(play.number + 1)
        self._show()

    def use(self, control: str, value: Any) -> None:
        """Acts on one of the panel's buttons, or on its slider for the time."""
        self._tried, self._note = None, ""
        if value in ("Reset", "Next failure"):
            self._begin(self.play.number + 1)
            self._tried = 0 if value == "Next failure" else None
            return
        self.panel.paused.value = value != "Replay"
        wanted = {"Back": self.time - 1, "Step": self.time + 1, "Replay": 0}.get(value, value)
        self.time, self._owed = max(min(int(wanted), len(self.play.actions)), 0), 0
        while self.time < wanted and self._advance():
            pass

    def drag(self, held: str | int, phase: str, pointer: Pointer, grabbed: Pointer, modifier: str | None) -> None:
        """`held` is a goal mark's name, or an object's body."""
        if phase == "start":
            self._tried, self._note = None, ""
            self._rewind()
            if isinstance(held, int):  # it may have moved on, since the browser drew it
                middle, reach = self.play.frames[-1].positions[held], 1.5 * self.picture.sides(held)[2]
                offset = grabbed.point - middle
                grabbed = grabbed._replace(point=middle + offset * min(reach / (np.linalg.norm(offset) or 1), 1))
            drag = Drag(self.play, held, grabbed, modifier)
        elif held in self._held:
            drag = self._held[held][0]
        else:
            return
        self._held[held] = drag, drag.to(pointer)
        if phase == "end":
            self._hold()
            del self._held[held]

    @property
    def _at_end(self) -> bool:
        return self.play.ended and self.time == len(self.play.actions)

    def _dragged(self, held: str | int, event: Any) -> None:
        eye = np.array(event.client.camera.position)
        pointer = Pointer(eye, np.array(event.end_position), np.array(event.end_screen_pos))
        grabbed = Pointer(eye, np.array(event.start_position), np.array(event.start_screen_pos))
        self._events.put(functools.partial(self.drag, held, event.phase, pointer, grabbed, event.modifier))

    def _begin(self, number: int) -> None:
        """With the newest policy and critic. An episode keeps its own, so that its steps can be compared."""
        run = self._run
        self._critic = run.critic.latest() if run and run.critic else None
        self.play.begin(number, run.policy.latest() if run else None, self.panel.conditions)
        self.picture.rebuild()
        self._held.clear()
        self._values, self.time, self._owed = np.zeros(0), 0, 0

    def _rewind(self) -> None:
        self.play.rewind(self.time)
        self.time = len(self.play.actions)

    def _hold(self) -> None:
        if self._held:
            self._rewind()
            self.play.edit({held: put for held, (_, put) in self._held.items()})

    def _advance(self) -> bool:
        if self._at_end:
            return False
        if self.time == len(self.play.actions):
            self.play.step()
        self.time += 1
        self._hold()
        return True

    def _search(self) -> None:
        """Plays unseen for the length of a tick, so that the page still answers."""
        deadline = time.monotonic() + TICK
        while self._tried is not None and time.monotonic() < deadline:
            if self._advance():
                continue
            outcome = self.play.frames[-1].at_goal
            self._tried += bool(outcome)
            if outcome and self._tried < _MOST_TRIED:
                self._begin(self.play.number + 1)
                continue
            self._note = {
                None: "This task reports no success, so no failure can be found.",
                True: f"None of the last {self._tried} episodes failed.",
                False: f"This one failed, after {self._tried} that succeeded.",
            }[outcome]
            self._tried, self.panel.paused.value = None, True

    def _show(self) -> None:
        play, panel, frame = self.play, self.panel, self.play.frames[self.time]
        if self._tried is not None:
            panel.status.show("Looking for a failure", f"{self._tried} episodes have succeeded.")
            return
        with self.server.atomic():
            self.picture.show(frame, self._route())
            self.picture.names.visible = panel.names.value
        now, still = time.monotonic(), panel.paused.value or self._at_end
        if still or now > self._panel_due:
            self._panel_due = now + _PANEL_SECONDS
            panel.time.max = play.limit
            if panel.time.value != self.time:
                panel.time.value = self.time
            where = f"Episode {play.number}, step {self.time}." + " The end." * self._at_end
            panel.status.show(_VERDICTS[frame.at_goal], where, self._note)
            roles = [mark.role for mark in frame.marks] + ["start"] * bool(self.picture.objects)
            panel.show_legend(roles, self._hints())
            self._show_run()
            if still or now > self._values_due:
                self._show_values()
                self._values_due = now + 10 * (time.monotonic() - now)  # a long episode's take a while

    def _route(self) -> np.ndarray | None:
        """From the object through the policy's waypoints to the goal, where the goal begins with a position."""
        policy, frame = self.play.policy, self.play.frames[self.time]
        if not (isinstance(policy, GoalPolicy) and policy.planners):
            return None
        achieved, desired = (frame.seen[key].ravel() for key in ("achieved_goal", "desired_goal"))
        goal = next((mark.position for mark in frame.marks if mark.role == "goal"), None)
        if goal is None or len(desired) < 2 or not np.allclose(goal[:2], desired[:2]):
            return None
        if (via := policy.route(achieved, desired)) is None or not len(via):
            return None
        width = 3 if len(desired) > 2 and np.isclose(goal[2], desired[2]) else 2
        route = np.tile(goal, (len(via) + 2, 1))
        route[:, :width] = np.vstack([achieved, via, desired])[:, :width]
        return route

    def _hints(self) -> list[str]:
        frame, subject = self.play.frames[self.time], self.play.subject
        goals, objects = [mark for mark in frame.marks if mark.handle], self.picture.objects
        model = self.play.data.model
        free = [model.jnt_bodyid[joint] for joint in subject.movable_joints() if is_free(model, joint)]
        bounds = [goal_bounds(mark, frame.marks) for mark in goals if mark.handle != "orientation"]
        bounds += [object_bounds(frame.positions[body], frame.marks) for body in free]
        lifts = any(high[2] > low[2] for low, high in bounds)
        turns = bool(free) or any(mark.handle == "pose" for mark in goals)
        things = " or ".join(["a goal"] * bool(goals) + ["an object"] * bool(objects))
        hints = [f"Drag {things}." + " Shift lifts." * lifts + " Ctrl turns." * turns] if things else []
        if unknown := getattr(subject, "unknown", None):
            hints.append(f"The goal's entries {unknown} match no body, site or joint, so they are not drawn.")
        return hints

    def _show_run(self) -> None:
        run, policy, panel = self._run, self.play.policy, self.panel
        if not (run and policy):
            panel.title.show(self.play.task.name, "There is no policy, so the robot gets no commands.")
            return
        role, steps = role_of(policy), policy.origin.get("steps")
        source = {
            "shipped": "Shipped policy",
            "best": f"Best policy of {run.name}",
            "last": f"Last policy of {run.name}",
        }
        described = source.get(role or "", f"Policy {run.name}") + (f", after {steps:,} steps" if steps else "")
        newer = "A newer one plays from the next episode." * (run.policy.latest() is not policy)
        panel.title.show(self.play.task.name, described, newer, run.policy.problem)
        rows = [row for row in (run.rows.latest() if run.rows else ()) if row["success_rate"] is not None]
        if rows:
            x, y = ([row[name] for row in rows] for name in ("steps", "success_rate"))
            panel.success.draw(f"Success rate: {y[-1]:.2f} after {x[-1]:,.0f} steps", x, y, steps, (0, 1))

    def _show_values(self) -> None:
        frames, chart = self.play.frames, self.panel.values
        if not self._critic:
            chart.show("", self._run.critic.problem if self._run and self._run.critic else "")
            return
        if self._charted is not frames[-1]:
            seen = {key: np.concatenate([frame.seen[key] for frame in frames]) for key in frames[0].seen}
            self._values, self._charted = self._critic.values(seen, np.array(self.play.actions)), frames[-1]
        # What the user has just moved, the policy has not yet seen.
        value = "known at the next step" if frames[self.time].edits else f"{self._values[self.time]:.2f}"
        caption = f"Value: {value} (critic of {self._critic.steps:,} steps)"
        chart.draw(caption, range(len(frames)), self._values, self.time)
