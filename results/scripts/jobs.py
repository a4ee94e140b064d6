"""Evaluates a run of a task file, and writes its final.json.

python results/scripts/jobs.py RUN [--sensors]

It plays the last policy. For an example job, each episode is also judged by tests/judges.py, which shares no
code with her. With --sensors, it adds episodes with a worse tracker, a frozen one, and a weaker gripper.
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

import her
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


def played(run: Path, episodes: int = EPISODES, judge: Any = None, **changes: Any) -> dict[str, Any]:
    env = her.make_env(run / "task/task.toml", **changes)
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
        if her.load_policy(run).origin["arm"]["gripper"]:
            record["weak"] = played(run, 40, grip_force=2.5)
    (run / "final.json").write_text(json.dumps(record, indent=2) + "\n")


if __name__ == "__main__":
    main()
