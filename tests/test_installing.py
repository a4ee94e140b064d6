"""Installs outside the checkout, on top of this environment's packages."""

import os
import site
import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_and_has_its_policies(source, tmp_path):
    pip, target = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "installed"
    package = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", target, package], check=True)
    script = """
import her
assert "installed" in her.__file__
assert her.evaluate("FetchReach-v4", episodes=2)["success_rate"] == 1
assert her.train(her.Config("FetchReach-v4", steps=200, eval_episodes=1)).steps == 200
"""
    # Without site, the editable install's link to the checkout is not read.
    path = os.pathsep.join([str(target), *site.getsitepackages()])
    subprocess.run(
        [sys.executable, "-S", "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True
    )
