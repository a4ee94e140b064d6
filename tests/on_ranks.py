"""Checks that run on every rank of a real MPI job; test_mpi.py launches this file."""

import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import toys
from helpers import CASES, TINY, assert_same_run, saved_episodes, train

import her
from her.agents.hindsight.batches import BatchLayout
from her.algos import ddpg_her
from her.engine import comm
from her.engine.context import Context
from her.envs.task import Task
from her.replay.store import unpack
from her.run.config import resolve

world, CPU = comm.world(), torch.device("cpu")


def agent_for(env, learners, **settings):
    task = Task(env)
    resolved = resolve(TINY | settings, None)[1].for_task(task)
    return ddpg_her.build(resolved, task, Context(world, learners, CPU, seed=0))


def assert_identical(value, group=world):
    first, *others = group.allgather(value)
    for other in others:
        np.testing.assert_equal(other, first)


def update_equals_one_ranks_on_the_joined_batch(folder):
    layout = BatchLayout(5, 2)
    batches = torch.randn(4, world.size * 16, layout.width, generator=torch.Generator().manual_seed(0))
    shared = ddpg_her.Learner(ddpg_her.Settings(batch_size=16), layout, Context(world, world.size, CPU, 0))
    alone = Context(comm.Communicator(), 1, CPU, 0)
    joined = ddpg_her.Learner(ddpg_her.Settings(batch_size=16 * world.size), layout, alone)
    for batch in batches:
        shared.update(batch.chunk(world.size)[world.rank], with_actor=True)
        joined.update(batch, with_actor=True)
        torch.testing.assert_close(shared.online.grads, joined.online.grads, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(shared.online.values, joined.online.values, rtol=0, atol=1e-4)


def state_stays_identical_while_experience_differs(folder):
    class OwnRewardScale(toys.EndsEarly):
        def compute_reward(self, *arguments):
            return super().compute_reward(*arguments) * (1 + world.rank)

    agent = agent_for(lambda: gym.wrappers.TimeLimit(OwnRewardScale(), 12), world.size, updates_per_cycle=None)
    for _ in range(5):
        agent.cycle()
        assert_identical(agent.state())
    assert agent.state()["reward_range"] == (-world.size, 0)
    assert agent.state()["normaliser"][0, 0] == agent.steps
    starts = [tuple(episode.rows[0, :2]) for episode in unpack(next(agent.experience()))]
    assert len(set().union(*world.allgather(starts))) == 20 * world.size


def same_seed_same_run_and_exact_resume(folder, learners="all"):
    settings = {"learners": learners, "episodes_per_cycle": 3, "eval_every": 360}
    whole = train("toys:Point-v0", folder / "whole", steps=720, **settings)
    train("toys:Point-v0", folder / "halves", steps=360, **settings)
    her.train(her.Config(resume=folder / "halves", steps=720))
    assert_same_run(folder / "whole", folder / "halves")
    assert len(set(saved_episodes(folder / "whole"))) == 60
    assert_identical((whole.policy.layers, whole.policy.mean, whole.policy.std))


def split_resumes_exactly(folder):
    same_seed_same_run_and_exact_resume(folder, learners=world.size // 2)


def split_lags_by_one_cycle_and_keeps_rank_order(folder):
    learners = world.size // 2
    agent, played = agent_for("toys:Point-v0", learners, episodes_per_cycle=3), []
    for cycle in range(3):
        # Collection is repeatable, so this is what the cycle must play: with the policy from before it.
        own = agent._collector.collect(agent.policy, cycle) if world.rank >= learners else []
        played += [episode.actions for share in world.allgather(own) for episode in share]
        agent.cycle()
        assert (agent.steps, agent.updates) == ((cycle + 1) * 36 * (world.size - learners), cycle * 10)
        assert_identical(agent.policy.layers)
    stored = [e.rows[:-1, agent._shapes.columns.action] for chunk in agent.experience() for e in unpack(chunk)]
    np.testing.assert_equal(stored, played[world.rank :: learners] if world.rank < learners else [])
    if world.rank < learners:
        assert_identical(agent.state(), world.first(learners))


def only_rank_0_touches_the_folder(folder):
    # Each rank has a folder of its own under the same relative name, as without a shared file system.
    home = folder / f"host-{world.rank}"
    home.mkdir(parents=True)
    os.chdir(home)
    train("toys:Point-v0", "run", steps=96)
    assert her.train(her.Config(resume="run", steps=192)).steps == 192
    assert her.evaluate("run", episodes=3)["episodes"] == 3
    assert any(home.iterdir()) == (world.rank == 0)


def other_algorithms_stay_identical_and_resume_exactly(folder):
    for algo in ("td3", "sac", "tqc"):
        settings = {"algo": algo, "eval_every": 96, "eval_episodes": 2}
        whole = train("toys:Point-v0", folder / algo / "whole", steps=192, **settings)
        half = train("toys:Point-v0", folder / algo / "halves", steps=96, **settings)
        her.train(her.Config(resume=half.out, steps=192))
        assert_same_run(whole.out, half.out)
        assert_identical(whole.policy.layers)


def episodic(folder):
    for case, (env, settings) in CASES.items():
        whole = train(env, folder / case / "whole", settings, steps=400)
        half = train(env, folder / case / "halves", settings, steps=200)
        her.train(her.Config(resume=half.out, steps=400))
        assert_identical(whole.policy.state())
        assert whole.metrics[-1]["updates"] > 0


if __name__ == "__main__":
    with world.ending_job_on_failure():
        for name in sys.argv[2:]:
            globals()[name](Path(sys.argv[1], name))
            world.allgather(None)
            world.note(f"passed {name}")
