import ast
import collections
import graphlib
import re

from helpers import ROOT, run

# A module may import from its own folder, and from lower layers only.
ORDER = ["errors arrays", "formats", "user_code", "settings", "goals", "inputs planners", "engine policies"]
ORDER += ["networks", "robots tasks", "arms"]
ORDER += ["envs", "replay datasets", "rewards", "calibrate", "agents", "aids", "algos", "tracking evaluation"]
ORDER += ["diagnosis", "run", "reports viewer", "sweep bench", "cli"]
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


def test_no_modules_import_each_other_in_a_circle():
    graph = collections.defaultdict(set)
    for file, name in imports():
        named = ROOT / name.replace(".", "/")
        found = [path for path in (named.with_suffix(".py"), named.parent.with_suffix(".py")) if path.is_file()]
        graph[ROOT / file] |= set(found[:1])
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 200


def test_only_robots_knows_the_robots_insides():
    files = [file for file in (ROOT / "her").rglob("*.py") if file.parent.name not in ("robots", "bench")]
    assert [file for file in files if re.search(r"robot0|gymnasium_robotics|has_object\b\"", file.read_text())] == []


def test_a_classic_task_imports_no_mujoco(tmp_path):
    script = "import sys; from her.cli import main; main(sys.argv[1:]); assert 'mujoco' not in sys.modules"
    options = ["--env=CartPole-v1", "--algo=ppo", "--steps=10", "--eval-episodes=1", "--out", tmp_path]
    assert "Done" in run("train", *options, program=("-c", script)).stderr


def test_one_module_imports_mpi4py():
    assert {str(file) for file, name in imports() if name.startswith("mpi4py")} == {"her/engine/mpi.py"}
