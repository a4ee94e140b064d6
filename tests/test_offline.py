"""Learning from a dataset alone, and acting at the pace of training."""

import json
import math
import shutil

import h5py
import minari
import numpy as np
import pytest
import torch
from helpers import CASES, assert_same_run, flags, run, train, train_until

import her
from her.cli import main
from her.envs.rollout import Episode
from her.networks.cloning import cloning_loss, conservative_penalty
from her.rewards.fitted import ThresholdReward

TASK = "toys:LopsidedActions-v0"
SMALL = {"hidden_size": 32, "hidden_layers": 2, "batch_size": 64, "learning_rate": 3e-3, "device": "cpu"}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory, expert):
    folder = tmp_path_factory.mktemp("datasets")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        options = ["--episodes=40", "--noise=0.3", "--random-episodes=20"]
        assert main(["record", str(expert.out), "--dataset=mixed-v0", *options]) == 0
    return folder


@pytest.fixture(autouse=True)
def datasets(recordings, tmp_path, monkeypatch):
    folder = shutil.copytree(recordings, tmp_path / "datasets")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    return folder


def offline(out, env=None, **settings):
    return train(env, out, SMALL, **{"dataset": "mixed-v0"} | settings)


def recorded(distances, rewards):
    goals = {"achieved_goal": np.array([0, *distances])[:, None], "desired_goal": np.zeros((len(rewards) + 1, 1))}
    return Episode(7, goals, np.zeros(len(rewards)), np.array(rewards), np.zeros(len(rewards)), False, [])


@pytest.mark.learns
def test_it_learns_with_no_simulator_and_goes_on_online_without_collapsing(tmp_path, capsys):
    assert main(["train", "--dataset=mixed-v0", "--updates=1000", "--out", str(tmp_path / "a"), *flags(SMALL)]) == 0
    said = capsys.readouterr().err
    assert "the recorded rewards are 0 within 0.15" in said or "the recorded rewards are 0 within 0.149" in said
    assert "Done: 1,000 updates" in said
    with pytest.raises(her.InputError, match="from a dataset alone"):
        her.evaluate(tmp_path / "a")
    assert her.evaluate(tmp_path / "a", TASK, episodes=50)["success_rate"] >= 0.9
    assert main(["table", str(tmp_path / "a")]) == 0
    assert "mixed-v0" in capsys.readouterr().out

    settings = {"init_from": tmp_path / "a", "steps": 3000, "eval_every": 400, "eval_episodes": 20}
    assert min(row["success_rate"] for row in train(TASK, tmp_path / "b", SMALL, **settings).metrics) >= 0.8


@pytest.mark.parametrize(("env", "algo"), [(None, "ddpg-her"), (TASK, "sac"), (None, "ddpg")])
def test_it_resumes_exactly_and_only_on_the_same_data(env, algo, tmp_path, datasets):
    settings = {"algo": algo, "eval_every": 100, "eval_episodes": 2, "dataset": "mixed-v0"}
    whole = offline(tmp_path / "whole", env, updates=250, **settings)
    assert [(row["updates"], row["episodes"]) for row in whole.metrics] == [(n, 2 * bool(env)) for n in (100, 200, 250)]
    train_until(100, env, tmp_path / "halves", SMALL, updates=200, **settings)
    her.train(her.Config(resume=tmp_path / "halves", updates=250))
    assert_same_run(whole.out, tmp_path / "halves")
    with h5py.File(datasets / "mixed-v0/data/main_data.hdf5", "r+") as opened:
        opened["episode_3/actions"][2] = opened["episode_3/actions"][3]
    with pytest.raises(her.InputError, match="the dataset's checksum"):
        her.train(her.Config(resume=whole.out, updates=300))


@pytest.mark.learns
@pytest.mark.slow
def test_two_ranks_learn_and_one_goes_on(tmp_path):
    options = flags(SMALL, dataset="mixed-v0", env=TASK, updates=800, eval_episodes=30)
    run("train", *options, "--out", tmp_path / "run", ranks=2)
    rows = her.train(her.Config(resume=tmp_path / "run", updates=900)).metrics
    assert [(row["ranks"], row["updates"], row["success_rate"] >= 0.9) for row in rows] == [
        (2, 800, True),
        (1, 900, True),
    ]


def test_the_cloning_term_keeps_the_policy_near_the_data(tmp_path):
    episodes = list(minari.load_dataset("mixed-v0"))[40:]  # the random ones
    gaps = []
    for weight in (0, 100):
        policy = offline(tmp_path / str(weight), updates=300, data_weight=weight).policy
        gaps.append(np.mean([np.square(policy.act(one.observations)[:-1] - one.actions).mean() for one in episodes]))
    assert gaps[1] < 0.85 * gaps[0]


def test_the_offline_losses_by_hand():
    actions = torch.tensor([[1.0, 0.0], [0.0, 0.0]]), torch.tensor([[0.0, 0.0], [0.0, -1.0]])
    assert cloning_loss(*actions, value=torch.tensor([[-2.0], [4.0]])).item() == pytest.approx(3 * math.log(0.51))
    values = torch.tensor([[0.0, math.log(3)]])
    assert conservative_penalty(values, values[:, 0]).item() == pytest.approx(math.log(4))


@pytest.mark.learns
@pytest.mark.parametrize("case", ["dqn-pixels", "dqn-hindsight"])
def test_dqn_learns_from_recordings_and_distrusts_choices_that_they_lack(case, tmp_path):
    env, settings = CASES[case]
    teacher = train(env, tmp_path / "teacher", settings, steps=40)
    assert main(["record", str(teacher.out), "--dataset=played-v0", "--episodes=8"]) == 0
    agreement = []
    for weight in (0, 10):
        options = {"algo": "dqn", "dataset": "played-v0", "updates": 150, "conservative_weight": weight}
        # These random games of BitFlip never pay, so only the task can say what would.
        named = env if case == "dqn-hindsight" else None
        student = train(named, tmp_path / str(weight), SMALL, eval_episodes=1, **options).policy
        same = []
        for episode in minari.load_dataset("played-v0"):
            student.reset()
            seen = episode.observations
            for t, action in enumerate(episode.actions):
                now = {key: rows[t] for key, rows in seen.items()} if isinstance(seen, dict) else seen[t]
                same.append(student.act(now) == action)
        agreement.append(np.mean(same))
    assert agreement[0] < 0.9 < agreement[1]


def test_a_threshold_is_fitted_only_if_it_gives_every_reward():
    assert ThresholdReward.fitted([recorded([0.1, 0.5, 0.3, 0.9], [2, -1, 2, -1])]) == (0.4, 2, -1)
    with pytest.raises(ValueError, match=r"episode 7 earns 2 at a distance of 0\.6 .* earns -1 at 0\.5"):
        ThresholdReward.fitted([recorded([0.1, 0.5, 0.6], [2, -1, 2])])


def test_rewards_that_no_threshold_gives_need_the_task(point_run, tmp_path):
    assert main(["record", str(point_run.out), "--dataset=dense-v0", "--episodes=3", "--env=toys:Dense-v0"]) == 0
    with pytest.raises(her.InputError, match=r"No threshold .* they take \d\d value.*--env"):
        offline(tmp_path / "run", dataset="dense-v0")
    assert offline(tmp_path / "run", "toys:Dense-v0", dataset="dense-v0", updates=1).steps == 1


@pytest.mark.parametrize(
    ("entry", "replacement", "message"),
    [
        ("rewards", None, "episode 5: .*rewards"),
        ("observations/achieved_goal", None, "episode 5: .*achieved_goal"),
        ("observations/observation", np.zeros((13, 3)), r"episode 5: its observation has shape \(13, 3\)"),
        ("observations/observation", np.zeros((12, 2)), r"episode 5: its observation has shape \(12, 2\)"),
        ("observations/desired_goal", np.full((13, 2), np.nan), "episode 5: it holds NaN"),
        ("actions", np.zeros((12, 5)), r"episode 5: its actions have shape \(12, 5\)"),
    ],
)
def test_a_faulty_episode_is_named(entry, replacement, message, datasets, tmp_path):
    with h5py.File(datasets / "mixed-v0/data/main_data.hdf5", "r+") as opened:
        del opened[f"episode_5/{entry}"]
        if replacement is not None:
            opened[f"episode_5/{entry}"] = replacement
    with pytest.raises(her.InputError, match=message):
        offline(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_dataset_past_the_memory_is_refused_with_its_size(datasets, tmp_path):
    file = datasets / "mixed-v0/data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"total_steps": 10**11}))
    with pytest.raises(her.InputError, match=r"100,000,000,000 steps, which on 1 rank.s. would need 16,000\.0 GB"):
        offline(tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset": "off", "env": TASK, "updates": 5}, "Add --dataset, or give --steps"),
        ({"updates": 5, "steps": 5}, "both give the budget"),
        ({"algo": "reinforce"}, "reinforce cannot learn from a dataset"),
        ({"stop_at_success": 0.9}, "stop_at_success needs a task"),
        ({"probe": True}, "probe = True cannot work.*a run on a dataset"),
        ({"env": "FetchReach-v4"}, "other spaces"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        her.train(her.Config(out=tmp_path / "run", **{"dataset": "mixed-v0"} | settings))


def test_the_period_comes_from_the_setting_the_dataset_or_the_task(reach_run, point_run, tmp_path):
    assert (her.load_policy(reach_run.out).period, point_run.policy.period) == (0.04, None)
    repeating = train("FetchReach-v4", tmp_path / "slow", steps=50, eval_episodes=1, wrapper="wrappers:Repeated")
    assert repeating.policy.period == 0.08
    assert main(["record", str(reach_run.out), "--dataset=reach-v0", "--episodes=1"]) == 0
    for period, expected in (("auto", 0.04), (0.1, 0.1)):
        learnt = offline(tmp_path / str(period), dataset="reach-v0", algo="ddpg", updates=1, period=period)
        assert her.load_policy(learnt.out).period == expected


def test_a_paced_loop_holds_its_period_and_counts_overruns(reach_run, point_run):
    now = [10.0]

    def spend(seconds):
        now[0] += seconds

    # Every sleep is a millisecond too long, which must not add up.
    pace = reach_run.policy.paced(clock=lambda: now[0], sleep=lambda seconds: spend(seconds + 0.001))
    starts, lates = [], []
    for work, late in zip([0.01, 0.02, 0.1, 0.0, 0.0], pace, strict=False):
        starts.append(now[0])
        lates.append(late)
        spend(work)
    assert starts == pytest.approx([10, 10.041, 10.081, 10.181, 10.222])
    assert lates == pytest.approx([0, 0, 0, 0.061, 0])
    spend(60)
    assert (next(iter(pace)), pace.overruns, pace.worst) == (0, 1, pytest.approx(0.061))
    for period, message in ((None, "does not know its period"), (0, "above 0")):
        with pytest.raises(her.InputError, match=message):
            point_run.policy.paced(period)


def test_real_time_evaluation_reports_overruns_and_changes_no_result(point_run, tmp_path, capsys):
    assert main(["eval", str(point_run.out), "--real-time"]) == 2
    assert "--real-time needs a period" in capsys.readouterr().err
    train("toys:Point-v0", tmp_path / "run", steps=48, period=1e-9)
    paced = her.evaluate(tmp_path / "run", episodes=2, real_time=True)
    assert (paced["period"], paced["overruns"]) == (1e-9, 2 * 11)
    assert her.evaluate(tmp_path / "run", episodes=2).items() < paced.items()
