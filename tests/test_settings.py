import re
import tomllib

import pytest
from helpers import TINY, settings_for, train
from hypothesis import given
from hypothesis import strategies as st

import her
from her import algos
from her.engine.seeding import Purpose, episode_seeds
from her.envs.task import Task
from her.formats.config_file import read_config
from her.robots.ids import robot_ids
from her.run.config import known_settings
from her.settings.fields import as_table


def test_flags_beat_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('env = "FetchPush-v4"\npreset = "paper"\nbatch_size = 10\nnoise = 0.7\n')
    config = her.Config(config=file, batch_size=20)
    _, settings = settings_for(config.given, config.env)
    assert (settings.batch_size, settings.noise, settings.hidden_size) == (20, 0.7, 256)


@pytest.mark.parametrize(("env", "gamma"), [("FetchPush-v4", 0.98), ("HandManipulateEggRotate-v1", 0.99)])
def test_the_paper_preset_is_the_published_recipe(env, gamma):
    published = {"hidden_size": 256, "hidden_layers": 3, "learning_rate": 1e-3, "gamma": gamma, "batch_size": 256}
    published |= {"episodes_per_cycle": 2, "updates_per_cycle": 40, "polyak": 0.95, "target_every": "cycle"}
    published |= {"relabel": "future", "relabel_k": 4, "noise": 0.2, "random_actions": 0.3, "action_penalty": 1}
    published |= {"observation_clip": 200, "normalised_clip": 5, "min_std": 0.01, "replay_size": 1e6}
    published |= {"actor_every": 1, "real_goal_share": 0, "goal_input": "none", "effector": "off"}
    published |= {"mirror": False, "moved_redraws": 0}
    assert published.items() <= as_table(settings_for({"preset": "paper"}, env)[1].for_task(Task(env))).items()


def test_presets_apply_to_their_robots_only():
    general = settings_for({}, None)
    assert not general[1].mirror
    assert all(settings_for({}, env) != general for env in robot_ids())


def test_touch_sensors_and_dense_rewards_keep_their_tasks_preset():
    plain = {env: re.sub(r"_\w+TouchSensors|Dense", "", env) for env in robot_ids()}
    assert plain["HandManipulateEggRotate_BooleanTouchSensorsDense-v1"] == "HandManipulateEggRotate-v1"
    assert [env for env in plain if settings_for({}, env) != settings_for({}, plain[env])] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, r"no setting named gama. Did you mean gamma\?"),
        ({"gamma": 1.5}, "gamma must be a number, at least 0 and at most 1"),
        ({"gamma": float("nan")}, "gamma must be a number"),
        ({"gamma": "0,98"}, "gamma must be a number"),
        ({"batch_size": 0}, "whole number, at least 1"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": True}, "whole number"),
        ({"steps": "1e400"}, "whole number"),
        ({"learning_rate": 0}, "above 0"),
        ({"relabel": "futrue"}, r"one of future, final, episode, none.*Did you mean future\?"),
        ({"preset": "papr"}, r"Did you mean paper\?"),
        ({"algo": "ddpg_her"}, r"Did you mean ddpg-her\?"),
        ({"learners": 2}, "at most the number of ranks, 1"),
        ({"replay_size": 5}, "at least 12"),
        ({"replay_size": 1e9, "env_kwargs": {"size": 2000}}, "GB of cpu memory.*Lower replay_size"),
        ({"hidden_size": 1e7}, "GB of cpu memory.*Lower hidden_size"),
        ({"updates_per_cycle": 1e12}, "GB of cpu memory.*updates_per_cycle"),
        ({"return_min": 1, "return_max": 0}, "must be below"),
        ({"goal_input": "pose"}, "position and a quaternion"),
        ({"goal_input": "rotation"}, "goal_input = rotation cannot work.*a position and a quaternion"),
        ({"effector": "1.."}, "each below 2"),
        ({"gripper_index": 0}, "has been removed. Use effector"),
        ({"effector": "0,x"}, "effector must be a whole number"),
        ({"mirror": True}, "Fetch task with an object"),
        ({"env_kwargs": {"colour": "red"}}, "colour.*--env-kwargs"),
        ({"env_kwargs": {"size": object()}}, "so that they can be saved"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(her.InputError, match=message):
        train("toys:Point-v0", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@given(st.integers(1, 2**62))
def test_whole_numbers_are_read_exactly_in_every_spelling(number):
    steps = known_settings()["steps"]
    assert steps.parse(str(number)) == steps.parse(f"{number:_}") == steps.parse(f"{number}0e-1") == number


CLEAN = '# Zoë\'s run\nenv = "toys:Point-v0"\nsteps = 1000000\ngamma = 0.9\n\n[env_kwargs]\nsize = 3\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("steps", ["1e6", "1_000_000", '"1e6"'])
def test_a_config_saved_on_windows_reads_like_the_clean_one(encoding, steps, tmp_path):
    file = tmp_path / "réglages de Zoë.toml"
    file.write_bytes(CLEAN.replace("1000000", steps).replace("\n", "\r\n").encode(encoding))
    given = her.Config(config=file).given
    assert given == tomllib.loads(CLEAN)
    assert type(given["steps"]) is int


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gamma: 0.9", "not valid TOML.*line 1"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (b"format_version = 99", "newer release"),
        (None, "Cannot read"),
    ],
)
def test_an_unreadable_config_says_why(content, message, tmp_path):
    if content:
        (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(her.InputError, match=message):
        her.Config(config=tmp_path / "bad.toml")


def test_config_toml_holds_every_setting_and_repeats_the_run(point_run, tmp_path):
    from helpers import assert_same_run

    stored = read_config(point_run.out / "config.toml")
    assert stored.keys() == known_settings().keys()
    assert TINY.items() <= stored.items()
    again = her.train(her.Config(config=point_run.out / "config.toml", out=tmp_path / "à l'écart"))
    assert_same_run(point_run.out, again.out)


def test_neighbouring_seeds_ranks_and_purposes_share_no_episode():
    purposes = Purpose.TRAINING, Purpose.IN_RUN_EVALUATION, Purpose.EVALUATION
    places = [(seed, purpose, rank) for seed in range(3) for purpose in purposes for rank in range(3)]
    assert len({episode for place in places for episode in episode_seeds(50, *place)}) == 50 * len(places)
    assert [{seed % 4 for seed in episode_seeds(50, 0, purpose)} for purpose in purposes] == [{0}, {1}, {2}]


def test_cycles_stay_whole_up_to_a_presets_budget(tmp_path, monkeypatch):
    # Past the 200,000 steps of a run with no preset.
    monkeypatch.setattr("her.run.config.preset_values", lambda *_: {"steps": 300_000, "probe": False})
    budgets = []

    def stop(progress):
        progress.stop()

    build = algos.build
    monkeypatch.setattr("her.algos.build", lambda *given: budgets.append(given[3].budget) or build(*given))
    her.train(her.Config("toys:Point-v0", tmp_path, eval_every=1, eval_episodes=1, updates_per_cycle=1), stop)
    assert budgets == [300_000]
