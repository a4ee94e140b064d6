import io
import json
import os
import pty
import shutil
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from helpers import TESTS, finish, flags, run, start, train

import her
from her.cli import main
from her.engine.device import choose_device
from her.envs import rendering
from her.evaluation.success import wilson_interval
from her.formats.config_file import read_config
from her.reports.curves import band
from her.reports.runs import Record, find_runs, group_seeds


def her_command(*arguments):
    return main([str(argument) for argument in arguments])


def test_train_reads_every_spelling_of_its_flags(tmp_path, capsys):
    extra = ["--steps", "1e2", "--replay_size", "1_000", "--return-min", "-1e3", "--cuda-aware-mpi"]
    task = ["--env", "toys:Point-v0", "--env-kwargs", "size=3", "threshold=0.5"]
    assert her_command("train", *task, "--out", tmp_path, *flags(device="auto"), *extra) == 0
    expected = {"steps": 100, "replay_size": 1000, "return_min": -1000, "cuda_aware_mpi": True}
    expected["env_kwargs"] = {"size": 3, "threshold": 0.5}
    assert expected.items() <= read_config(tmp_path / "config.toml").items()
    out, err = capsys.readouterr()
    assert out == ""
    assert "(auto: " in err
    assert "108/100 steps  success " in err
    assert "\x1b" not in err
    assert her.evaluate(tmp_path, episodes=1)["episodes"] == 1  # with the saved keyword arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean train?"),
        (["train"], "Pass --env"),
        (["train", "--env", "toys:Point-v0", "--batchsize", "3"], "Did you mean --batch-size?"),
        (["train", "--env", "toys:Point-v0", "--steps", "-5"], "at least 1"),
        (["train", "--env", "toys:Point-v0", "--env-kwargs", "size"], "KEY=VALUE"),
        (["train", "--resume", "a", "--out", "b"], "stays in its folder"),
        (["eval", "nowhere"], "no policy file at nowhere"),
        (["eval", "nowhere", "--episodes", "0"], "at least 1"),
        (["render", "nowhere", "--out", "x.avi"], ".mp4 or .gif"),
        (["plot", "nowhere", "--out", "x.png"], "holds no run"),
    ],
)
def test_bad_input_exits_with_2_and_a_remedy(arguments, message, capsys):
    assert her_command(*arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_bar_can_be_asked_for_under_mpirun(tmp_path):
    ours, theirs = pty.openpty()
    finish(
        start(
            "train", "--env=toys:Point-v0", "--out", tmp_path, *flags(steps=480, progress="bar"), ranks=2, stderr=theirs
        )
    )
    shown = os.read(ours, 65536).decode(errors="replace")
    assert all(part in shown for part in ("━", "\x1b[2K", "480/480 steps  success 0.", "steps/s", "left"))


def test_eval_prints_one_json_object(point_run, capsys):
    assert her_command("eval", point_run.out, "--episodes", "20", "--seed", "3", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    successes = sum(episode["success"] for episode in result["per_episode"])
    assert (result["episodes"], result["success_rate"]) == (20, successes / 20)
    assert result["interval"] == list(wilson_interval(successes, 20))

    # Anyone can replay a listed episode from its seed.
    listed, env, policy = result["per_episode"][4], her.make_env("toys:Point-v0"), her.load_policy(point_run.out)
    observation, total = env.reset(seed=listed["seed"])[0], 0
    for _ in range(12):
        observation, reward, _, _, info = env.step(policy.act(observation))
        total += reward
    distance = np.linalg.norm(observation["achieved_goal"] - observation["desired_goal"])
    assert (listed["return"], listed["final_distance"], listed["success"]) == (total, distance, info["is_success"])


def test_eval_says_which_policy_it_took(point_run, capsys):
    best = her.load_policy(point_run.out).origin["steps"]
    for path, role, steps in ((point_run.out, "best", best), (point_run.out / "checkpoint", "last", 960)):
        assert her_command("eval", path, "--episodes", "1") == 0
        assert f"the run's {role} policy, from step {steps}" in capsys.readouterr().out
        assert her.evaluate(path, episodes=1)["policy"] == role


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_an_ascii_terminal_gets_escapes_or_a_remedy(tmp_path, monkeypatch, capsys):
    typed = "Zoë".encode().decode("ascii", "surrogateescape")  # as Python reads it under that locale
    options = flags(env="toys:Point-v0", steps=12, probe=False)
    assert her_command("train", *options, "--out", tmp_path / "a", "--label", typed) == 0
    assert her_command("train", *options, "--out", tmp_path / "b", "--env-kwargs", f"render_mode={typed}") == 2
    assert "LC_ALL=C.UTF-8" in capsys.readouterr().err
    assert not (tmp_path / "b").exists()
    shown = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(shown, "ascii", write_through=True))
        assert her_command("table", tmp_path) == 0
        assert rb"Zo\xeb" in shown.getvalue()


@pytest.mark.parametrize(
    ("successes", "trials", "interval"), [(90, 100, (0.8256, 0.9448)), (0, 10, (0, 0.2775)), (200, 200, (0.9812, 1))]
)
def test_wilson_interval(successes, trials, interval):
    assert wilson_interval(successes, trials) == pytest.approx(interval, abs=1e-4)


def frames(video):
    observation_spec = imageio_ffmpeg.read_frames(video)
    width, height = next(observation_spec)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in observation_spec])


def test_an_environment_of_one_s_own_draws_without_a_display():
    task = str(TESTS.parent / "docs/examples/jobs/block.toml")
    code = f"import her; env = her.make_env({task!r}, render_mode='rgb_array'); env.reset(); print(env.render().std())"
    job = run(f"{code}; env.close()", program=["-c"], env={"DISPLAY": "", "WAYLAND_DISPLAY": "", "MUJOCO_GL": ""})
    assert float(job.stdout) > 10


def test_render_draws_a_robot_without_a_display(reach_run, tmp_path):
    video, environ = tmp_path / "new folder" / "é.mp4", {"DISPLAY": "", "MUJOCO_GL": ""}
    job = run("render", reach_run.out, "--out", video, "--episodes=1", "--size=64", env=environ)
    assert "Traceback" not in job.stderr
    film = frames(video)
    assert film.shape == (51, 64, 64, 3)
    assert film[0].std() > 10
    assert np.abs(film[0].astype(int) - film[-1]).max() > 30


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_render_takes_frames_of_any_size_from_a_task_without_opengl(name, point_run, tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "works", lambda backend: False)
    assert her_command("render", point_run.out, "--out", tmp_path / name, "--episodes=2") == 0
    assert len(frames(tmp_path / name)) == 26
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_render_names_what_to_install(reach_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rendering, "works", lambda backend: False)
    assert her_command("render", reach_run.out, "--out", tmp_path / "a.gif") == 2
    assert "apt install libosmesa6" in capsys.readouterr().err
    assert her_command("render", reach_run.out) == 2
    assert "no display" in capsys.readouterr().err


def test_tasks_lists_current_ids(capsys):
    assert her_command("tasks") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["FetchPush-v4", "sparse", "50"] in [row[:3] for row in rows]
    assert ["HandManipulatePenDense-v1", "dense", "100"] in rows


def test_doctor_checks_each_part(capsys):
    assert her_command("doctor") == 0
    verdicts = {line.split()[1]: line.split()[0] for line in capsys.readouterr().out.splitlines()}
    gpu = "ok" if torch.cuda.is_available() else "absent"
    assert verdicts == {"versions": "ok", "simulator": "ok", "MPI": "ok", "GPU": gpu, "rendering": "ok"}


def test_cuda_without_a_gpu_is_a_clear_error(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert her_command("train", "--env=toys:Point-v0", "--out", tmp_path / "run", "--device=cuda") == 2
    assert her_command("bench", "--device=cuda") == 2
    assert capsys.readouterr().err.count("Use --device cpu") == 2
    assert not (tmp_path / "run").exists()


def test_a_rank_takes_the_gpu_for_its_place_on_the_host(monkeypatch):
    chosen = []
    fakes = {"is_available": lambda: True, "device_count": lambda: 2, "set_device": chosen.append}
    for name, fake in (fakes | {"get_device_name": lambda device: "GPU"}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    assert [choose_device("auto", place)[1] for place in range(3)] == [f"cuda:{i} (auto: GPU)" for i in (0, 1, 0)]
    assert [device.index for device in chosen] == [0, 1, 0]


DRAW = "import mujoco; context = mujoco.GLContext(16, 16); context.make_current(); context.free()"
SELECT = "from her.envs.rendering import offscreen_backend; offscreen_backend()"
HAS_LLVM = "import ctypes; print(hasattr(ctypes.CDLL(None), 'LLVMContextCreate'))"


@pytest.mark.parametrize("backend", ["egl", "osmesa"])
def test_triton_is_loaded_before_mesas_llvm_or_not_at_all(backend, tmp_path):
    def printed(*lines):
        environ = {"PATH": os.environ["PATH"], "MUJOCO_GL": backend, "PYTHONPATH": str(tmp_path)}
        job = subprocess.run([sys.executable, "-c", "\n".join(lines)], env=environ, capture_output=True, check=False)
        return job.stdout.decode().split()

    (tmp_path / "triton.py").write_text(HAS_LLVM)  # the real one crashes where this prints True
    if printed(DRAW, HAS_LLVM) != ["True"]:
        pytest.skip(f"{backend} is missing, or shares no LLVM")
    assert printed("import her, mujoco", SELECT, DRAW, "import triton") == ["False"]
    assert printed(DRAW, SELECT, "print('done')") == ["done"]


def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(monkeypatch):
    def no_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    for name, fake in {"is_available": lambda: True, "device_count": lambda: 1, "set_device": id}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch, "ones", no_kernel)
    device, description = choose_device("auto", 0)
    assert (device.type, description.endswith("no kernel image is available)")) == ("cpu", True)
    with pytest.raises(her.InputError, match="no kernel image"):
        choose_device("cuda", 0)


@pytest.mark.parametrize("name", ["glx", "cgl"])
def test_mujocos_names_for_the_systems_opengl_are_valid(name, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", name)
    monkeypatch.setattr(rendering, "works", lambda backend: True)
    assert rendering.find_backend() == "glfw"


def test_plot_groups_seeds_and_names_what_differs(point_run, tmp_path):
    shutil.copytree(point_run.out, tmp_path / "a")
    older = (tmp_path / "a/config.toml").read_text()
    assert "goal_noise = 0.0\n" in older
    (tmp_path / "a/config.toml").write_text(older.replace("goal_noise = 0.0\n", ""))  # as before it was a setting
    train("toys:Point-v0", tmp_path / "b", steps=960, seed=1)
    train("toys:Point-v0", tmp_path / "c", steps=960, relabel="none")
    groups = group_seeds(find_runs([tmp_path]))["toys:Point-v0"]
    sizes = {label: len(group) for label, group in groups.items()}
    assert sizes == {"ddpg-her default relabel=future": 2, "ddpg-her default relabel=none": 1}
    assert her_command("plot", tmp_path, "--out", tmp_path / "curves.png") == 0
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_band_is_the_range_and_median_of_the_runs_that_got_there():
    runs = [[(0, 0.0), (10, 1.0)], [(0, 0.2), (5, 0.2), (10, 0.4)], [(0, 0.9), (5, 0.9)]]
    xs, spread = band([Record(None, {}, [{"x": x, "y": y} for x, y in run], {}, {}) for run in runs], "x", "y")
    np.testing.assert_allclose([xs, *spread], [[0, 5, 10], [0, 0.2, 0.4], [0.2, 0.5, 0.7], [0.9, 0.9, 1]])
