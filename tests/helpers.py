import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import her
from her import aids, algos
from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.seeding import Purpose
from her.envs.source import Source
from her.envs.task import Task
from her.formats import storage
from her.inputs.input import Inputs
from her.policies.observations import ObservationSpec
from her.run import checkpoint
from her.run.config import algorithm_settings_in, parse_for, preset_for, run_settings_in
from her.run.resolution import resolve
from her.tracking.metrics_reader import read_metrics

TESTS = Path(__file__).parent
ROOT = TESTS.parent
_BESIDE_PYTHON = shutil.which("mpirun", path=Path(sys.executable).parent)
MPIRUN = os.environ.get("HER_TEST_MPIRUN") or shlex.quote(_BESIDE_PYTHON or "mpirun")

# Small enough that a cycle takes milliseconds.
TINY = {"hidden_size": 32, "hidden_layers": 2, "batch_size": 64, "episodes_per_cycle": 4, "updates_per_cycle": 10}
TINY |= {"eval_every": 480, "eval_episodes": 10, "replay_size": 6000, "device": "cpu"}
# Enough to learn the toy tasks.
LEARNS = TINY | {"steps": 4000, "updates_per_cycle": 25, "learning_rate": 3e-3, "eval_every": 10**6}
LEARNS |= {"eval_episodes": 50, "gamma": 0.8}


def train(env, out, base=TINY, **settings):
    return her.train(her.Config(env, out, **base | settings))


def continued(env, folder, **settings):
    """A short run with these settings, and one that starts from its policy without being told them."""
    short = {"steps": 100, "episodes_per_cycle": 1, "eval_episodes": 1}
    first = train(env, folder / "first", **short | settings)
    unsized = {name: value for name, value in TINY.items() if not name.startswith("hidden")}
    return first, train(env, folder / "second", unsized, init_from=first.out, **short)


def train_until(pause, env, out, base=TINY, **settings):
    """Stops at the first evaluation from `pause` steps on. Unlike a budget, that leaves the last cycle whole."""
    return her.train(her.Config(env, out, **base | settings), lambda run: run.metrics["steps"] < pause or run.stop())


def settings_for(given, task_id):
    """The run's and the algorithm's settings, from the preset and the user alone."""
    values = preset_for(given, task_id) | parse_for(given.get("algo"), given)
    return run_settings_in(values), algorithm_settings_in(values)


def inputs_for(observation, goal, **given):
    """The networks' inputs under these settings, for a task of these sizes that has the Hand's layout."""
    task = SimpleNamespace(shapes={"observation": [observation], "achieved_goal": [goal], "desired_goal": [goal]})
    task.robot, task.observation_spec = SimpleNamespace(body_columns=[51, 57]), ObservationSpec("goal", task.shapes)
    settings = algos.settings_class("ddpg-her")(**given)
    items = [item for aid in aids.turned_on(settings) for item in aid.policy_inputs(settings, task)]
    items.sort(key=lambda item: "desired" in item.reads)
    return Inputs(settings.goal_kind(task), items, settings.observation_clip, settings.normalised_clip)


def aid_of(agent, kind):
    return next(aid for aid in agent.parts.aids if isinstance(aid, kind))


def agent_for(env, device="cpu", **settings):
    """Without a probe."""
    task = Task(env, stock=settings.get("simulator") == "stock")
    if task.robot and task.robot.reflection:
        settings = {"effector": "0.."} | settings
    resolved = resolve(parse_for(settings.get("algo"), TINY | settings), task).algorithm
    context = Context(Communicator(), 1, torch.device(device), seed=0)
    return algos.build(settings.get("algo", "ddpg-her"), resolved, task, context)


def explored(agent):
    """The episodes that its next cycle will play."""
    return agent.explore(agent.stream(Purpose.EXPLORATION))


def flags(base=TINY, **settings):
    return [f"--{name}={value}" for name, value in (base | settings).items()]


def start(*arguments, ranks=1, program=("-m", "her"), env=None, **options):
    launcher = [*shlex.split(MPIRUN), "-n", str(ranks)] if ranks > 1 else []
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environ = os.environ | {"PYTHONPATH": path} | (env or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*launcher, sys.executable, *map(str, (*program, *arguments))]
    return subprocess.Popen(command, env=environ, text=True, **pipes | options)


def finish(job, status=0, timeout=600):
    """Waits for the job. A status of None means any failure."""
    try:
        out, err = job.communicate(timeout=timeout)
    finally:
        job.terminate()
    assert job.returncode != 0 if status is None else job.returncode == status, f"{job.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def run(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def wait_until(condition, job, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert job.poll() is None, job.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def saved_state(folder):
    return storage.read_state(folder / "checkpoint/algorithm.safetensors", "checkpoint", checkpoint.FORMAT_VERSION)


def saved_episodes(folder):
    """Every stored episode of every rank, as bytes."""
    from her.replay.chunks import unpack

    chunks = (
        storage.read_state(file, "checkpoint", checkpoint.FORMAT_VERSION)
        for file in (folder / "checkpoint").glob("replay-*")
    )
    return sorted(e.rows.tobytes() for chunk in chunks if "rows" in chunk for e in unpack(chunk))


def assert_same_run(first, second, metrics=True):
    np.testing.assert_equal(saved_state(first), saved_state(second))
    assert saved_episodes(first) == saved_episodes(second)
    if metrics:
        ours, theirs = ([row | {"seconds": 0} for row in read_metrics(folder)] for folder in (first, second))
        assert ours == theirs


# For the algorithms outside the hindsight core.
SMALL = {"hidden_size": 16, "cycle_steps": 40, "eval_every": 10**6, "eval_episodes": 2, "device": "cpu"}
REPLAY = SMALL | {"batch_size": 16, "warm_up": 20, "update_every": 8, "replay_size": 2000}
CASES = {
    "ppo": ("CartPole-v1", SMALL | {"algo": "ppo", "epochs": 2, "batch_size": 20, "value_heads": 2}),
    "reinforce": ("Pendulum-v1", SMALL | {"algo": "reinforce", "episode_cap": 10, "max_episode_steps": 30}),
    "ddpg": ("Pendulum-v1", REPLAY | {"algo": "ddpg", "max_episode_steps": 20, "replay_size": 60}),
    "dqn-pixels": ("her/Catch-v0", REPLAY | {"algo": "dqn", "prioritised": True, "n_step": 3, "replay_size": 60}),
    "dqn-hindsight": ("her/BitFlip-v0", REPLAY | {"algo": "dqn", "value_distribution": "categorical"}),
    "hdqn": (
        "her/KeyDoor-v0",
        REPLAY | {"algo": "hdqn", "controller_steps": 60, "refresh_every": 70, "max_episode_steps": 20},
    ),
    "maddpg": ("games:Relay", REPLAY | {"algo": "maddpg", "window": 2, "share_roles": True}),
}


def small_agent(algo, env, env_kwargs=None, device="cpu", **settings):
    task = Task(Source(env, env_kwargs or {}, settings.pop("max_episode_steps", None)))
    base = SMALL if algo in ("ppo", "reinforce") else REPLAY
    resolved = settings_for(base | settings | {"algo": algo}, None)[1].for_task(task)
    return algos.build(algo, resolved, task, Context(Communicator(), 1, torch.device(device), seed=0))


def fix_outputs(mlp, values):
    """Makes a network give these outputs for any input."""
    mlp.weights[-1].data.zero_()
    mlp.biases[-1].data.copy_(torch.as_tensor(values))
