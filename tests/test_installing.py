"""Installs outside the checkout."""

import os
import site
import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT

from her.run.about import read_about

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git", "clone"])
def test_an_installed_copy_trains_and_has_its_policies(source, tmp_path):
    pip, target = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "installed"
    package = f"git+file://{ROOT}"
    if source == "clone":
        package = tmp_path / "clone"
        subprocess.run(["git", "clone", "--quiet", ROOT, package], check=True)
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", target, package], check=True)
    script = """
import her
assert "installed" in her.__file__
assert her.evaluate("FetchReach-v4", episodes=2)["success_rate"] == 1
assert her.train(her.Config("FetchReach-v4", "run", steps=200, eval_episodes=1)).steps == 200
"""
    # Without site, the editable install's link to the checkout is not read.
    path = os.pathsep.join([str(target), *site.getsitepackages()])
    subprocess.run(
        [sys.executable, "-S", "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True
    )
    head = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    assert read_about(tmp_path / "run")["commit"] == ("unknown" if source == "wheel" else head)


def test_the_quick_tests_pass_on_the_lowest_versions(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = project["dependencies"] + [one for name in extras.keys() - {"lint", "bench"} for one in extras[name]]
    lowest = [one.replace(">=", "==") for one in declared if ">=" in one]
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *lowest, "--editable", ROOT], check=True)
    environ = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([python, "-m", "pytest", "-q", "-n", "2"], cwd=ROOT, env=environ, check=True)
