import ast

from helpers import ROOT

LAYERS = {"cli": 5, "bench": 4, "run": 3, "algos": 2, "offpolicy": 1, "episodic": 1}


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
    assert [(file, layer) for file, layer in own if LAYERS.get(layer, 0) > LAYERS.get(file.parts[1], 0)] == []
    assert [file for file, layer in own if layer == file.parts[1] == "algos"] == []


def test_one_module_imports_mpi4py():
    assert {str(file) for file, name in imports() if name.startswith("mpi4py")} == {"her/engine/mpi.py"}
