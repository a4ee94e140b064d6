"""The metrics and warnings that say why a run is not learning."""

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import train

from her.diagnosis.task_faults import task_warnings
from her.envs.task import Task


def warnings_in(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]


def test_a_healthy_run_has_the_columns_and_no_warning(tmp_path, capsys):
    # Only goals met exactly succeed. Of future goals in 12 steps, (1 + 1/2 + ... + 1/12) / 12 are.
    settings = {"env_kwargs": {"threshold": 1e-9}, "real_goal_share": 0, "batch_size": 400, "random_actions": 1}
    row = train("toys:Point-v0", tmp_path, steps=480, wrapper="wrappers:Logged", **settings).metrics[-1]
    assert row["relabelled_success"] == pytest.approx(0.2586, abs=0.04)
    assert (row["moved_share"], row["info/effort"]) == (pytest.approx(1, abs=0.05), 2)
    assert row["mean_q"] < 0 < row["final_distance"]
    assert "info/name" not in row
    assert warnings_in(capsys) == []


@pytest.mark.learns
def test_saturated_actions_show(tmp_path):
    calm = train("toys:Point-v0", tmp_path / "calm", steps=96, learning_rate=1e-9)
    wild = train("toys:Point-v0", tmp_path / "wild", steps=96, learning_rate=0.3, action_penalty=0)
    assert calm.metrics[-1]["saturated_share"] < 0.1 < 0.8 < wild.metrics[-1]["saturated_share"]


class Frozen(toys.Point):
    def move(self, action):
        pass


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (lambda: gym.wrappers.TimeLimit(Frozen(), 12), {}, "actions change nothing"),
        ("pushers:OutOfReach-v0", {"steps": 2400}, "almost never touched"),
        ("toys:Point-v0", {"steps": 1920, "return_min": -0.3, "env_kwargs": {"threshold": 1e-9}}, "at its clip"),
        ("pushers:Pusher-v0", {"effector": "2,3", "steps": 1200}, "columns 2, 3 does not follow the actions"),
        ("habits:ShowsGoal-v0", {}, "goal is hidden in the observation, in columns 4, 5"),
        ("habits:GoalsElsewhere-v0", {"steps": 1500}, "100% of recent real goals lie outside everything"),
        ("habits:NeverFlags-v0", {"steps": 2000, "updates_per_cycle": 40}, "flat at 0.00, although hindsight goals"),
        ("toys:NoFlag-v0", {}, "could be inferred: its reward jumps within 0.15"),
    ],
)
def test_each_trouble_is_told_once(env, settings, words, tmp_path, capsys):
    train(env, tmp_path, **{"steps": 960} | settings)
    assert sum(words in line for line in warnings_in(capsys)) == 1


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("habits:Jammed-v0", {}, "hardly moved along its entry 1"),
        ("habits:GoalsInOtherUnits-v0", {}, "the frame and the units"),
        ("far:Zigzag-v0", {"waypoints": True, "frontier": True, "episodes_per_cycle": 1}, "--waypoints false"),
    ],
)
def test_a_stall_is_blamed_on_its_own_cause_alone(env, settings, words, tmp_path, capsys):
    train(env, tmp_path, steps=2000, eval_every=400, eval_episodes=2, learning_rate=1e-9, **settings)
    (warning,) = [line for line in warnings_in(capsys) if "at its clip" not in line]
    assert words in warning


class Centred(toys.Point):
    """It subtracts a running mean of its own."""

    mean = np.zeros(2)

    def observe(self):
        self.mean = 0.9 * self.mean + 0.1 * self.position
        return super().observe() | {"observation": self.position - self.mean}


@pytest.mark.parametrize(
    ("make", "copies"),
    [
        (lambda: gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1")), 1),
        (lambda: gym.wrappers.TimeLimit(Centred(), 12), None),
    ],
)
def test_running_normalisation_is_not_blamed_on_the_seed(make, copies):
    (warning,) = task_warnings(Task(make, copies=copies))
    assert "as with running normalisation" in warning
