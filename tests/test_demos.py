"""Recording, learning from demonstrations, and warm starts."""

import gc
import os
import shutil
import warnings

import h5py
import minari
import numpy as np
import pytest
from helpers import LEARNS, agent_for, assert_same_run, explored, flags, run, train

import her
from her.cli import main

TASK = "toys:LopsidedActions-v0"


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


def record(folder, name="toys/shown-v0", *options):
    assert main(["record", str(folder), "--dataset", name, "--episodes=30", *options]) == 0
    return name


def test_minari_reads_what_record_writes(reach_run, capsys):
    dataset = minari.load_dataset(record(reach_run.out, "reach-v0", "--episodes=2"))
    assert (dataset.total_episodes, dataset.total_steps) == (2, 100)
    env, episode = dataset.recover_environment(), dataset[1]
    env.reset(seed=int(next(iter(dataset.storage.get_episode_metadata([1])))["seed"]))
    for t, action in enumerate(episode.actions):
        observation, reward, _, truncated, info = env.step(action)
        np.testing.assert_equal(observation, {key: rows[t + 1] for key, rows in episode.observations.items()})
        assert (reward, truncated) == (episode.rewards[t], episode.truncations[t])
        assert info["is_success"] == episode.infos["is_success"][t + 1]
    for name, message in [("reach-v0", "exists already"), ("no version", "not a Minari id")]:
        assert main(["record", str(reach_run.out), "--dataset", name]) == 2
        assert message in capsys.readouterr().err


def test_demonstrations_fill_the_end_of_each_batch_in_the_policys_units(expert):
    agent = agent_for(TASK, demos=record(expert.out), demo_share=0.25)
    agent.cycle()
    shown = np.concatenate([episode.actions for episode in minari.load_dataset("toys/shown-v0")])
    batch = agent.batches.sample(1, np.random.default_rng(0))[0]
    actions = agent.policy.action_spec.to_task_units(batch[:, agent.parts.layout.action].numpy())
    assert (np.abs(actions[:, None] - shown).max(2).min(1) < 1e-5).tolist()[-20:] == [False] * 4 + [True] * 16


@pytest.mark.learns
@pytest.mark.parametrize("algo", ["ddpg-her", pytest.param("sac", marks=pytest.mark.slow)])
def test_demonstrations_teach_what_a_short_run_does_not_learn_alone(algo, tmp_path):
    # In four dimensions, exploration hardly ever meets a goal by chance.
    env, hard = "toys:Point-v0", LEARNS | {"env_kwargs": {"size": 4}}
    demos = record(train(env, tmp_path / "teacher", hard).out)
    short = hard | {"algo": algo, "relabel": "none", "steps": 1200}
    assert train(env, tmp_path / "with", short, demos=demos).success_rate >= 0.8
    assert train(env, tmp_path / "without", short).success_rate <= 0.5


@pytest.mark.slow
def test_two_ranks_resume_exactly_once_the_dataset_and_first_policy_are_gone(expert, tmp_path, datasets):
    first = shutil.copytree(expert.out, tmp_path / "first")
    options = [f"--env={TASK}", *flags(demos=record(first), init_from=first, actor_delay=15, eval_every=96)]
    run("train", *options, "--out", tmp_path / "whole", "--steps=384", ranks=2)
    run("train", *options, "--out", tmp_path / "halves", "--steps=192", ranks=2)  # a smaller budget cuts the probe
    shutil.rmtree(datasets)
    shutil.rmtree(first)
    run("train", "--resume", tmp_path / "halves", "--steps=384", ranks=2)
    assert_same_run(tmp_path / "whole", tmp_path / "halves")


def test_infos_that_the_reward_reads_survive_a_dataset(point_run):
    name = record(point_run.out, "costs-v0", "--env=toys:CollidesInBatches-v0")
    agent = agent_for("toys:CollidesInBatches-v0", demos=name)
    batches, columns = agent.batches, agent.columns
    steps = batches.demo_hindsight.relabel(
        batches.demos, batches.demos.draw(500, np.random.default_rng(0)), np.random.default_rng(1)
    )
    assert (steps.reward <= -5).tolist() == (steps.after[:, columns.achieved][:, 0] > 0.5).tolist()
    assert (steps.reward <= -5).any()


def test_a_dense_dataset_is_scored_afresh_for_the_sparse_task(reach_run):
    agent = agent_for("FetchReach-v4", demos=record(reach_run.out, "d-v0", "--env=FetchReachDense-v4", "--episodes=1"))
    assert set(next(agent.batches.demos.episodes()).rows[:, agent.columns.reward]) <= {-1, 0}


def test_unusable_datasets_are_refused(point_run, datasets, tmp_path):
    def refused(env, name, message):
        with pytest.raises(her.InputError, match=message):
            train(env, tmp_path / "run", demos=name)
        assert not (tmp_path / "run").exists()

    name = record(point_run.out, "point-v0")
    refused("toys:Point-v0", "piont-v0", r"no local Minari dataset.*Did you mean point-v0\?")
    refused("FetchReach-v4", name, r"other spaces.*observation \(2,\) against \(10,\)")
    refused(TASK, name, "other spaces.*action bounds")
    refused("toys:ZeroOne-v0", name, "rewards in the dataset point-v0 are not those of")
    env = her.make_env("toys:Point-v0")
    with warnings.catch_warnings(action="ignore"):
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        minari.create_dataset_from_buffers("empty-v0", [], **spaces)
    refused("toys:Point-v0", "empty-v0", "is empty")
    file = datasets / name / "data/main_data.hdf5"
    with h5py.File(file, "r+") as opened:
        opened["episode_3/actions"][2] = np.nan
    refused("toys:Point-v0", name, "damaged.*episode 3: it holds NaN")
    os.truncate(file, file.stat().st_size // 2)
    refused("toys:Point-v0", str(datasets / name), "damaged")


@pytest.mark.learns
@pytest.mark.slow
def test_a_dataset_from_minaris_own_collector_trains(tmp_path):
    pytest.importorskip("jax", reason="Minari's collector needs minari[create]")
    env = minari.DataCollector(her.make_env("FetchReach-v4"))
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for _ in range(50):
            move = 10 * (observation["desired_goal"] - observation["achieved_goal"])
            observation, *_ = env.step(np.float32([*move.clip(-1, 1), 0]))
    with warnings.catch_warnings(action="ignore"):
        env.create_dataset("scripted-v0")
        del env
        gc.collect()  # Minari leaves its temporary folder to a finaliser, which warns.
    assert train("FetchReach-v4", tmp_path / "run", LEARNS, demos="scripted-v0").success_rate >= 0.9


@pytest.mark.parametrize("algo", ["ddpg-her", "sac"])
def test_a_warm_start_acts_like_its_policy(algo, expert):
    agent = agent_for(TASK, algo=algo, init_from=str(expert.out), near_distance=0.15)
    seen = explored(agent)[0].observations
    np.testing.assert_allclose(agent.policy.act(seen), expert.policy.act(seen), atol=1e-4)


@pytest.mark.learns
def test_a_warm_start_stays_good_once_its_actor_learns(expert, tmp_path):
    settings = {"init_from": expert.out, "actor_delay": 500, "steps": 1920, "eval_every": 240, "seed": 1}
    rows = train(TASK, tmp_path / "run", LEARNS, **settings).metrics
    assert min(row["success_rate"] for row in rows) >= 0.8
    assert ("actor_loss" in rows[0], "actor_loss" in rows[-1]) == (False, True)


def test_a_warm_start_from_another_shape_is_refused(expert):
    with pytest.raises(her.InputError, match=r"add --goal-input difference --hidden-size 32$"):
        agent_for(TASK, init_from=str(expert.out), hidden_size=16, goal_input="none", near_distance=0.15)
    with pytest.raises(her.InputError, match="spaces don't fit"):
        agent_for("FetchReach-v4", init_from=str(expert.out))
