"""One recipe for any number of ranks."""

from types import SimpleNamespace

import pytest
from helpers import run

from her.agents.hindsight.scaling import for_ranks
from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context
from her.formats.config_file import read_config
from her.tracking.metrics_reader import read_metrics


def fitted(ranks, learners=None, given=(), **settings):
    context = Context(SimpleNamespace(size=ranks), learners or ranks, None, seed=0)
    return for_ranks(HindsightSettings(episodes_per_cycle=4, **settings), context, given)


@pytest.mark.parametrize(
    ("ranks", "values"),
    [
        (1, ()),
        (2, ()),
        (3, (64, 1.4, 2)),
        (6, (64, 1.4, 2)),
        (8, (43, 2.1, 2)),
        (16, (32, 2.8, 1)),
        (500, (32, 2.8, 1)),
    ],
)
def test_more_ranks_make_more_updates_on_smaller_batches(ranks, values):
    assert fitted(ranks) == dict(zip(("batch_size", "updates_per_step", "episodes_per_cycle"), values, strict=False))


def test_what_was_chosen_stays():
    assert fitted(4, given={"batch_size"}).keys() == {"updates_per_step", "episodes_per_cycle"}
    assert fitted(4, updates_per_cycle=40) == {}


@pytest.mark.parametrize(
    ("ranks", "learners", "values"),
    [
        (2, 1, {}),
        (3, 1, {"batch_size": 256}),
        (17, 1, {"batch_size": 512, "updates_per_step": 2.8, "episodes_per_cycle": 1}),
        (18, 2, {"batch_size": 256, "updates_per_step": 2.8, "episodes_per_cycle": 1}),
        (9, 8, {"batch_size": 16, "episodes_per_cycle": 8}),
    ],
)
def test_separate_learners_replay_a_step_as_often_as_one_rank_does(ranks, learners, values):
    assert fitted(ranks, learners) == values


def test_a_rival_keeps_its_share_of_the_updates():
    assert fitted(4, rival={"updates_per_step": 0.5, "noise": 0.1})["rival"] == {"updates_per_step": 1, "noise": 0.1}


@pytest.mark.slow
def test_a_run_is_fitted_once_and_its_probe_plays_the_shorter_cycles(tmp_path):
    options = ["--env=FetchReach-v4", "--steps=600", "--eval-every=150", "--eval-episodes=3"]
    run("train", *options, "--out", tmp_path / "first", ranks=3)
    run("train", "--resume", tmp_path / "first", "--steps=900", ranks=3)
    run("train", "--config", tmp_path / "first/config.toml", "--out", tmp_path / "again", ranks=3)
    for folder in (tmp_path / "first", tmp_path / "again"):
        config = read_config(folder / "config.toml")
        assert [config[name] for name in ("batch_size", "updates_per_step", "episodes_per_cycle")] == [64, 1.4, 1]
        rows = read_metrics(folder)
        assert (rows[0]["steps"], rows[-1]["steps"], rows[-1]["updates"]) == (450, 900, 420)
    assert "# Fitted to the number of ranks" in (tmp_path / "first/config.toml").read_text()
