"""Files as people, Windows and spreadsheets save them, and files past the limits."""

import csv
import io
import json
import resource
import shutil
import signal

import pytest
import safetensors
import safetensors.numpy
from helpers import CASES, run, train

import her
from her.cli import COMMANDS, main
from her.formats import limits, storage
from her.formats.config_file import read_config
from her.policies.policy import FORMAT_VERSION as POLICY_VERSION
from her.run.config import known_settings
from her.tracking.metrics_reader import read_metrics

HEADER = ["steps", "updates", "seconds", "success_rate", "mean_return", "format_version"]
ROWS = [[5000, 100, 1.5, 0.25, -40.125, 1], [10000, 200, 1234.56, 0.5, -1e-05, 1], [100000, 300, 2000.0, 1.0, -3.0, 1]]


def sheet(rows=ROWS, header=HEADER, cell=str, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *([cell(value) for value in row] for row in rows)])
    return text.getvalue()


def german(value):
    return f"{value:,}".translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize(
    "content",
    [
        sheet(delimiter=";").encode(),
        sheet(delimiter="\t").encode("utf-16"),
        sheet().encode("utf-8-sig"),
        sheet(lineterminator="\r").encode(),
        sheet(cell=lambda value: str(value).replace(".", ","), delimiter=";").encode(),
        sheet(cell=lambda value: str(value).replace(".", ",")).encode(),
        sheet(header=[name.upper() for name in HEADER]).encode(),
        sheet(header=[name.title().replace("_", " ") for name in HEADER]).encode(),
        ("Zoë's run,,,\n\n" + sheet() + ",,,,,\n\n").encode("cp1252"),
        ("sep=;\n" + sheet(delimiter=";")).encode(),
        sheet(ROWS[::-1]).encode(),
        sheet(sorted(ROWS, key=lambda row: str(row[0]))).encode(),
        sheet([[*row, "a note"] for row in ROWS], [*HEADER, "notes"]).encode(),
        sheet().replace(",", ", ").encode(),
    ],
)
def test_metrics_from_a_spreadsheet_read_as_the_original(content, tmp_path):
    (tmp_path / "metrics.csv").write_bytes(content)
    assert read_metrics(tmp_path) == [dict(zip(HEADER[:-1], row, strict=False)) for row in ROWS]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (sheet().replace(".", ","), "commas both separate cells and mark decimals"),
        (sheet([["10.000", 1, 2, 1, -3, 1]], delimiter=";"), "without thousands separators"),
        (sheet(cell=german, delimiter=";"), "without thousands separators"),
        (sheet(cell=lambda value: f"{value:,}", quoting=csv.QUOTE_ALL), "without thousands separators"),
        (sheet().replace("0.25", "25%"), "success_rate.*25%.*without percent signs"),
        (sheet([*ROWS, ROWS[0]]), "two rows for 5,000 steps"),
        (sheet([*ROWS, ["Total", "", "", "", "", ""]]), "'Total' among its steps"),
        (sheet().partition("\n")[2], "Restore its header"),
    ],
)
def test_ambiguous_metrics_name_the_cause(content, message, tmp_path):
    (tmp_path / "metrics.csv").write_text(content)
    with pytest.raises(her.InputError, match=message):
        read_metrics(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = 100.000", "ambiguous.*Write 100 or 100000"),
        ("steps = '1.000.000'", "ambiguous"),
        ("batch_size = 1\nbatch-size = 2", "ambiguous.*both batch_size and batch-size"),
        ("a = " + "[" * 5000 + "]" * 5000, "limit of 32 levels"),
        ("a" + ".a" * 300_000 + " = 1", "limit of 32 levels"),
        ("#" * (limits.CONFIG_BYTES + 1), "limit of 1,048,576 bytes"),
    ],
    ids=range(6),
)
def test_an_ambiguous_or_outsize_config_is_refused(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(her.InputError, match=message):
        her.Config("FetchPush-v4", config=tmp_path / "mine.toml")


def test_plain_spellings_go_on_working(tmp_path):
    (tmp_path / "mine.toml").write_text("steps = 1000.0\nseed = 2e5\nnoise = 0.100\n[env_kwargs]\nsize = 1.500")
    config = her.Config("FetchPush-v4", config=tmp_path / "mine.toml")
    assert (config.steps, config.seed, config.noise, config.env_kwargs) == (1000, 200_000, 0.1, {"size": 1.5})


def test_a_policys_metadata_is_checked_and_its_claims_are_bounded(point_run, tmp_path):
    source, file = point_run.out / "policy.safetensors", tmp_path / "policy.safetensors"
    file.write_bytes(source.read_bytes().replace(b'"difference', b'"relative  '.replace(b"  ", b"..")))
    with pytest.raises(her.InputError, match="checksum"):
        her.load_policy(file)
    state = storage.read_state(source, "policy", POLICY_VERSION)
    spec = state["observation_spec"] | {"shapes": state["observation_spec"]["shapes"] | {"observation": [300_000_000]}}
    storage.write_state(file, "policy", POLICY_VERSION, state | {"observation_spec": spec})
    with pytest.raises(her.InputError, match="claims 300,000,004 inputs"):
        her.load_policy(file)
    with safetensors.safe_open(source, "numpy") as opened:
        metadata = opened.metadata() | {"values": "[" * 100_000}
    safetensors.numpy.save_file(safetensors.numpy.load_file(source), file, {**metadata, "metadata_crc32": "0"})
    with pytest.raises(her.InputError, match="damaged"):
        her.load_policy(file)


def test_a_config_above_a_policy_that_is_no_checkpoint_imports_nothing(point_run, tmp_path):
    shutil.copy(point_run.out / "config.toml", tmp_path)
    for name in ("downloads", "checkpoint"):
        (tmp_path / name).mkdir()
        with pytest.raises(her.InputError, match="would import a module"):
            her.evaluate(shutil.copy(point_run.out / "policy.safetensors", tmp_path / name))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"action_space": None}, "would run code"), ({"minari_version": "0.1.0"}, "0.1.0, which the installed Minari")],
)
def test_a_dataset_runs_no_code_and_an_old_one_is_not_damaged(change, message, point_run, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert main(["record", str(point_run.out), "--dataset", "mine-v0", "--episodes", "1"]) == 0
    file = tmp_path / "mine-v0/data/metadata.json"
    file.write_text(json.dumps({key: value for key, value in (json.loads(file.read_text()) | change).items() if value}))
    with pytest.raises(her.InputError, match=message):
        train("toys:Point-v0", tmp_path / "run", demos="mine-v0")


@pytest.mark.parametrize(("command", "name"), [("render", "a.gif"), ("plot", "a.png")])
def test_on_a_full_disk_an_output_stays_as_it_was(command, name, point_run, tmp_path):
    def nearly_full():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    (tmp_path / name).write_bytes(b"good")
    job = run(command, point_run.out, "--out", tmp_path / name, status=1, preexec_fn=nearly_full)
    assert "Cannot write" in job.stderr
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"good"]


@pytest.mark.parametrize(
    "words", [[name] for name in COMMANDS] + [["train", "--algo", algo] for algo in known_settings()["algo"].choices]
)
def test_help(words, capsys):
    try:
        assert main([*words, "--help"]) == 0
    except SystemExit as ended:
        assert ended.code == 0
    assert f"her {words[0]}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "settings", "horizon"),
    [
        ("CartPole-v1", {"algo": "ppo", "max_episode_steps": 30}, 30),
        ("pushers:Pusher-v0", {"episodes_per_cycle": 50}, 30),
    ]
    + [(env, settings | {"cycle_steps": 5000, "max_episode_steps": 9}, 9) for env, settings in CASES.values()],
)
def test_no_run_passes_its_budget_by_more_than_an_episode(env, settings, horizon, tmp_path):
    assert 100 <= train(env, tmp_path, settings, steps=100, eval_episodes=1).steps <= 100 + horizon


@pytest.mark.parametrize("settings", [{"return_min": 5}, {"return_min": 0}])
def test_a_clip_that_would_flatten_every_target_is_refused(settings, tmp_path):
    with pytest.raises(her.InputError, match="would clip every target"):
        train("toys:Point-v0", tmp_path, **settings)


@pytest.mark.parametrize("name", ["max_turn", "demo_share", "reach_distance"])
def test_a_setting_that_cannot_act_is_warned_of(name, tmp_path, capsys):
    first = train("toys:Point-v0", tmp_path / "first", steps=12, **{name: 0.5})
    assert capsys.readouterr().err.count(f"warning: {name} has no effect") == 1
    her.train(her.Config(config=first.out / "config.toml", out=tmp_path / "again"))
    assert "has no effect" not in capsys.readouterr().err


def test_a_runs_config_with_init_from_keeps_the_actors_delay(point_run, tmp_path):
    her.train(her.Config(config=point_run.out / "config.toml", out=tmp_path, init_from=point_run.out, steps=12))
    assert read_config(tmp_path / "config.toml")["actor_delay"] == 2000


def test_a_resume_takes_nothing_from_a_preset(tmp_path, monkeypatch):
    train("toys:Point-v0", tmp_path, steps=96)
    file = tmp_path / "config.toml"
    file.write_text(file.read_text().replace("goal_noise = 0.0\n", ""))
    monkeypatch.setattr("her.run.config.preset_values", lambda *named: {"goal_noise": 0.5})
    her.train(her.Config(resume=tmp_path, steps=192))
    assert read_config(file)["goal_noise"] == 0
