"""Checks that run on every rank of a real MPI job; test_mpi.py launches this file."""

import itertools
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import toys
from helpers import (
    CASES,
    LEARNS,
    TINY,
    assert_same_run,
    explored,
    saved_episodes,
    saved_state,
    settings_for,
    train,
    train_until,
)

import her
from her import algos
from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.updates import Updates
from her.algos.ddpg_her import DdpgHer
from her.engine import comm, ranks
from her.engine.context import Context
from her.envs.task import Task
from her.replay.chunks import unpack
from her.tasks.bit_flip import BitFlip

world, CPU = ranks.world(), torch.device("cpu")


def agent_for(env, learners, **settings):
    task = Task(env)
    resolved = settings_for(TINY | settings, None)[1].for_task(task)
    return algos.build("ddpg-her", resolved, task, Context(world, learners, CPU, seed=0))


def assert_identical(value, group=world):
    first, *others = group.allgather(value)
    for other in others:
        np.testing.assert_equal(other, first)


def means_of_any_size_and_type_are_exact_and_alike(folder):
    between_hosts = world._mean_between_hosts
    for size, kind in itertools.product((0, 1, 5, 2**19, 2**20 + 3), (torch.float32, torch.float64)):
        shares = [torch.arange(size, dtype=kind) % 97 * (rank + 1) for rank in range(world.size)]
        for mean_ in (world.mean_, lambda tensor: between_hosts(tensor.numpy())):
            mean_(own := shares[world.rank].clone())
            torch.testing.assert_close(own, sum(shares) / world.size)
            assert_identical(own.numpy())


def update_equals_one_ranks_on_the_joined_batch(folder):
    layout = BatchLayout(5, 2)
    batches = torch.randn(4, world.size * 16, layout.width, generator=torch.Generator().manual_seed(0))
    shared = Updates(DdpgHer, DdpgHer.Settings(batch_size=16), layout, Context(world, world.size, CPU, 0))
    alone = Context(comm.Communicator(), 1, CPU, 0)
    joined = Updates(DdpgHer, DdpgHer.Settings(batch_size=16 * world.size), layout, alone)
    for batch in batches:
        shared.update(batch.chunk(world.size)[world.rank], with_actor=True)
        joined.update(batch, with_actor=True)
        torch.testing.assert_close(shared.optimiser.online.grads, joined.optimiser.online.grads, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(shared.optimiser.online.values, joined.optimiser.online.values, rtol=0, atol=1e-4)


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
        own = explored(agent) if world.rank >= learners else []
        played += [episode.actions for share in world.allgather(own) for episode in share]
        agent.cycle()
        assert (agent.steps, agent.updates) == ((cycle + 1) * 36 * (world.size - learners), cycle * 10)
        assert_identical(agent.policy.layers)
    stored = [e.rows[:-1, agent.columns.action] for chunk in agent.experience() for e in unpack(chunk)]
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
        settings = {"algo": algo, "eval_every": 96, "eval_episodes": 2, "probe": False}
        whole = train("toys:Point-v0", folder / algo / "whole", steps=192, **settings)
        half = train("toys:Point-v0", folder / algo / "halves", steps=96, **settings)
        her.train(her.Config(resume=half.out, steps=192))
        assert_same_run(whole.out, half.out)
        assert_identical(whole.policy.layers)


def episodic(folder):
    for case, (env, settings) in CASES.items():
        whole = train(env, folder / case / "whole", settings, steps=400)
        half = train_until(200, env, folder / case / "halves", settings, steps=400, eval_every=200)
        her.train(her.Config(resume=half.out, steps=400))
        assert_identical(whole.policy.state())
        assert whole.metrics[-1]["updates"] > 0


def examples(folder):
    sys.path.insert(0, "")
    import curriculum

    ideas = {
        "critic": "metric_critic:MetricCritic",
        "sampler": "prioritised:Prioritised",
        "relabel": "near_future:NearFuture",
        "explorer": "correlated_noise:CorrelatedNoise",
        "algo": "ensemble:Ensemble",
        "wrapper": curriculum.NearGoals,
    }
    for name, part in ideas.items():
        callback = curriculum.curriculum if name == "wrapper" else None
        settings = LEARNS | {"env": "toys:Point-v0", "eval_every": 1440, "eval_episodes": 20, name: part}
        whole = her.train(her.Config(out=folder / name / "whole", **settings | {"steps": 4320}), callback)
        her.train(her.Config(out=folder / name / "halves", **settings | {"steps": 1440}), callback)
        her.train(her.Config(resume=folder / name / "halves", steps=4320), callback)
        assert whole.success_rate >= 0.8, name
        assert_same_run(whole.out, folder / name / "halves")
        assert_identical(whole.policy.layers)
    assert whole.metrics[-1]["next_difficulty"] == 1


def buffers_are_averaged(folder):
    agent = agent_for("toys:Point-v0", world.size, critic="ideas:Critic", actor="ideas:Actor")
    agent.cycle()
    assert_identical(agent.state())
    assert agent.state()["online.0.0.norm.running_mean"].any()


def drifting_weights_are_brought_back(folder):
    agent = agent_for("toys:Point-v0", world.size, updates_per_cycle=1)
    agent.tensors["weights"][0] += 1e-6 * world.rank
    for _ in range(20):
        agent.cycle()
    assert_identical(agent.state())


def off_policy_baselines_take_separate_learners(folder):
    for case in ("ddpg", "dqn-hindsight", "maddpg"):
        env, settings = CASES[case]
        settings = settings | {"learners": 1, "checkpoint_every": 1, "eval_every": 100}
        whole = train(env, folder / case / "whole", settings, steps=10**6, stop_at_return=-1e9, stop_streak=4)
        half = train(env, folder / case / "halves", settings, steps=10**6, stop_at_return=-1e9, stop_streak=2)
        her.train(her.Config(resume=half.out, stop_streak=4))
        assert_same_run(whole.out, half.out)
        assert saved_state(whole.out)["updates"] > 0


def an_error_reaches_ranks_that_wait_in_any_collective(folder):
    for learners in range(world.size, 1, -1):
        group = world.first(learners)
        waits = [lambda on: on.mean_(torch.ones(3)), lambda on: on.broadcast(1), lambda on: on.gather(1)]
        for failing, wait, on in itertools.product(range(world.size), waits, (world, group)):
            with pytest.raises(her.HerError, match=f"^(On rank {failing}: )?broken$"), world.together():
                if world.rank == failing:
                    raise her.HerError("broken")
                wait(on)
            assert world.allgather(world.rank) == list(range(world.size))


def a_nan_in_one_ranks_relabelling_stops_dqn_on_all(folder):
    class Broken(BitFlip):
        def compute_reward(self, achieved, goal, info):
            rewards = super().compute_reward(achieved, goal, info)
            return rewards * np.nan if world.rank == 1 and np.size(rewards) > 30 else rewards

    with pytest.raises(her.HerError, match=r"On rank 1: .*compute_reward returned NaN"):
        train(lambda: gym.wrappers.TimeLimit(Broken(), 10), folder, CASES["dqn-hindsight"][1], steps=400)


if __name__ == "__main__":
    with world.ending_job_on_failure():
        for name in sys.argv[2:]:
            globals()[name](Path(sys.argv[1], name))
            world.allgather(None)
            world.note(f"passed {name}")
