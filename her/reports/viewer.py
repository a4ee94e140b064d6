"""Shows a policy live in a browser, through viser. The user can move its goal and its objects."""

import queue
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from her.envs.batch import reset, success_flag
from her.envs.task import Task
from her.policies.policy import Policy
from her.reports.meshes import body_meshes
from her.reports.private_server import private_server

_GOAL_COLOUR, _START_COLOUR = (30, 200, 80), (230, 140, 30)


class Viewer:
    """The browser's events arrive on other threads, so they wait in a queue until `tick` runs them."""

    def __init__(self, task: Task, policy: Policy | None, port: int) -> None:
        assert task.robot
        self._task = task
        self._policy = policy
        self._inner = task.env.unwrapped
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._episode = self._time = 0
        self._seen: Any = reset(task.env, 0)
        self._info: dict[str, Any] = {}
        self._held: dict[int, Any] = {}  # the handles of the objects that are being dragged, by their joints
        self.server = server = private_server(port)

        model = self._inner.model
        self._bodies = {
            body: server.scene.add_mesh_trimesh(f"/bodies/{body}", mesh)
            for body, mesh in body_meshes(model, task.robot.undrawn_bodies).items()
        }
        for number, (name, (low, high)) in enumerate(task.robot.regions().items()):
            colour = _START_COLOUR if name.endswith("start") else _GOAL_COLOUR
            sides = tuple(np.maximum(high - low, 0.002))
            server.scene.add_box(f"/regions/{number}", colour, sides, position=(low + high) / 2, opacity=0.2)
        goal = self._inner.goal
        self._goal_width = 7 if len(goal) == 7 else 3  # a pose, or positions
        self.goals = [
            self._handle(f"/goals/{number}", len(goal) == 7) for number in range(len(goal) // self._goal_width)
        ]
        for handle in self.goals:
            server.scene.add_icosphere(f"{handle.name}/marker", radius=0.012, color=_GOAL_COLOUR)
            handle.on_update(lambda _: self._events.put(self._take_goal))
        self.objects = {joint: self._handle(f"/objects/{joint}", False) for joint in task.robot.movable_joints()}
        for joint, handle in self.objects.items():
            handle.on_update(lambda event, joint=joint: self._dragged(joint, event))

        self.status = server.gui.add_markdown("")
        self.paused = server.gui.add_checkbox("Pause", False)
        self.repeats = server.gui.add_checkbox("Reset at the time limit", policy is not None)
        server.gui.add_button("Reset").on_click(lambda _: self._events.put(self.reset))
        centre = goal[:3]
        server.initial_camera.look_at = centre
        server.initial_camera.position = centre + 0.45 * np.clip(model.stat.extent, 0.6, 2) * np.array([1, -1, 0.7])
        self.reset()

    def reset(self) -> None:
        self._episode += 1
        self._time, self._info = 0, {}
        self._seen = reset(self._task.env, self._episode)
        if self._policy:
            self._policy.reset()
        for handle, goal in zip(self.goals, self._inner.goal.reshape(-1, self._goal_width), strict=True):
            handle.position, handle.wxyz = goal[:3], goal[3:] if len(goal) == 7 else (1, 0, 0, 0)

    def tick(self) -> None:
        """Takes one step, unless it is paused, and shows the result."""
        env = self._task.env
        while not self._events.empty():
            self._events.get()()
        model, data = self._inner.model, self._inner.data
        for joint, handle in self._held.items():
            data.joint(joint).qpos[:3], data.joint(joint).qvel = handle.position, 0
        if not self.paused.value:
            action = self._policy.act(self._seen) if self._policy else np.zeros(env.action_space.shape, np.float32)
            self._seen, *_, self._info = env.step(action)
            self._time += 1
            if self.repeats.value and self._time >= self._task.horizon and not self._held:
                self.reset()
        mujoco.mj_kinematics(model, data)
        with self.server.atomic():
            for body, mesh in self._bodies.items():
                mesh.position, mesh.wxyz = data.xpos[body].copy(), data.xquat[body].copy()
            for joint in self.objects.keys() - self._held.keys():
                self.objects[joint].position = data.joint(joint).qpos[:3].copy()
        verdict = "**Success**" if success_flag(self._info) == 1 else "Not at the goal"
        self.status.content = f"Episode {self._episode}, step {self._time}. {verdict}"

    def _handle(self, name: str, turns: bool) -> Any:
        return self.server.scene.add_transform_controls(name, scale=0.08, disable_rotations=not turns, depth_test=False)

    def _take_goal(self) -> None:
        poses = np.array([[*handle.position, *handle.wxyz] for handle in self.goals])
        self._inner.goal = poses[:, : self._goal_width].ravel()
        self._time = 0  # so that the episode does not end just as the goal has moved

    def _dragged(self, joint: int, event: Any) -> None:
        position, holding = event.target.position, event.phase != "end"

        def move() -> None:
            self._inner.data.joint(joint).qpos[:3] = position
            self._time = 0
            self._held.pop(joint, None)
            if holding:
                self._held[joint] = event.target

        self._events.put(move)
