import ast

from helpers import ROOT, run

# A module may import from its own folder, and from lower layers only.
ORDER = ["errors limits", "storage plugins seeding task_calls", "config_file settings", "engine policies"]
ORDER += ["stepping networks", "robots tasks", "envs", "replay", "rewards", "exploration", "agents", "algos", "run"]
ORDER += ["reports", "sweep bench", "cli"]
LAYERS = {name: level for level, names in enumerate(ORDER) for name in names.split()}


def imports():
    for file in (ROOT / "her").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((file.relative_to(ROOT), f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file.relative_to(ROOT), alias.name) for alias in node.names)


def test_imports_run_down_only():
    own = [(file, name.split(".")[1]) for file, name in imports() if name.startswith("her.")]
    own = [(file, layer) for file, layer in own if file.parts[1] not in ("__init__.py", "__main__.py")]
    assert len(own) > 100
    pairs = {(file.parts[1].removesuffix(".py"), layer) for file, layer in own}
    assert [(user, used) for user, used in pairs if user != used and LAYERS[used] >= LAYERS[user]] == []
    assert [file for file, layer in own if layer == file.parts[1] == "algos"] == []


def test_a_classic_task_imports_no_mujoco(tmp_path):
    script = "import sys; from her.cli import main; main(sys.argv[1:]); assert 'mujoco' not in sys.modules"
    options = ["--env=CartPole-v1", "--algo=ppo", "--steps=10", "--eval-episodes=1", "--out", tmp_path]
    assert "Done" in run("train", *options, program=("-c", script)).stderr


def test_one_module_imports_mpi4py():
    assert {str(file) for file, name in imports() if name.startswith("mpi4py")} == {"her/engine/mpi.py"}
