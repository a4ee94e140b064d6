"""Evaluates a run of a task file, and writes its final.json.

python results/scripts/jobs.py RUN [--sensors]

It plays the last policy. For an example job, each episode is also judged by tests/judges.py, which shares no
code with her. With --sensors, it adds episodes with a worse tracker, a frozen one, an object out of reach,
and a gripper with a quarter of its force.
"""

import contextlib
import json
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import mujoco
import numpy as np

import her
from her.arms.task.building import build_model
from her.arms.task.placing import Placing
from her.arms.task.sensors import Sensors

JUDGES = runpy.run_path(str(Path(__file__).parents[2] / "tests/judges.py"))["JUDGES"]
EPISODES, SEED = 100, 2026


class Judged(gym.Wrapper):
    def __init__(self, env: gym.Env, judge: Any) -> None:
        super().__init__(env)
        self.judge, self.verdicts = judge, []

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if result[3] and not result[2]:  # the time is up
            inner = self.unwrapped
            mujoco.mj_kinematics(inner.model, inner.data)
            self.verdicts.append([bool(self.judge(inner.model, inner.data, inner.goal)), result[4]["is_success"]])
        return result


@contextlib.contextmanager
def frozen_tracker() -> Iterator[None]:
    """It repeats its first reading for ever."""
    tracked = Sensors.tracked

    def frozen(self: Sensors, poses: Any) -> Any:
        return vars(self).setdefault("first", tracked(self, poses))

    with mock.patch.object(Sensors, "tracked", frozen):
        yield


@contextlib.contextmanager
def out_of_reach() -> Iterator[None]:
    """The object starts a fifth further from the base than the arm can reach."""
    place = Placing.place

    def far(self: Placing, data: Any, rng: np.random.Generator) -> np.ndarray:
        goal, anatomy = place(self, data, rng), self._scene.anatomy
        position = data.qpos[self._scene.object_addresses[0] :][:2]
        away = position - anatomy.base[:2]
        position[:] = anatomy.base[:2] + 1.2 * anatomy.reach * away / np.linalg.norm(away)
        return goal

    with mock.patch.object(Placing, "place", far):
        yield


def weaken(scene: Any) -> None:
    """To a quarter of the force that the model allows the gripper, unless gentle control already asks for less."""
    model = build_model(scene.mjcf, scene.written).model
    for name in scene.layout.gripper.ends:
        own = scene.model.actuator(name)
        own.forcerange = own.forcerange.clip(*model.actuator(name).forcerange / 4)


def played(
    run: Path, episodes: int = EPISODES, judge: Any = None, weak: bool = False, **changes: Any
) -> dict[str, Any]:
    env = her.make_env(run / "task/task.toml", **changes)
    if weak:
        weaken(env.unwrapped.scene)
    env = Judged(env, judge) if judge else env
    result = her.evaluate(run / "checkpoint", env, episodes=episodes, seed=SEED)
    del result["per_episode"]
    return result | (
        {"judge_disagrees": sum(a != b for a, b in env.verdicts), "judged": len(env.verdicts)} if judge else {}
    )


def main() -> None:
    run = Path(sys.argv[1])
    record = {
        "format_version": 1,
        "final": played(run, judge=JUDGES.get(Path(her.load_policy(run).origin["env"]).stem)),
    }
    if "--sensors" in sys.argv:
        record["late"] = played(run, lag=3, dropout=0.1, bias=0.005)
        with frozen_tracker():
            record["frozen"] = played(run, 40)
        with out_of_reach():
            record["far"] = played(run, 20)
        if her.load_policy(run).origin["arm"]["gripper"]:
            record["weak"] = played(run, 50, weak=True)
    (run / "final.json").write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
