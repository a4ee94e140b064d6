"""Moves the example jobs onto another arm, with their objects, furniture, tolerances and speeds as they are.

python results/scripts/move_jobs.py MODEL FOLDER --forward METRES [JOB ...]

The keys that describe the arm come from `her new`. The model's own free bodies are left out.
"""

import argparse
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tomli_w

EXAMPLES = Path(__file__).parents[2] / "docs/examples/jobs"
OF_THE_ARM = ("effector", "gripper", "randomise")


def write_scene(model: Path, scene: str, folder: Path, forward: float) -> None:
    root = ElementTree.parse(model).getroot()
    compiler, world = root.find("compiler"), root.find("worldbody")
    compiler.set("meshdir", str(model.resolve().parent / compiler.get("meshdir", "")))
    for body in world.findall("body/joint[@type='free']/..") + world.findall("body/freejoint/.."):
        world.remove(body)
    for parent, part in ((world, "light[@target]"), (root, "sensor")):  # these may name such a body
        for element in parent.findall(part):
            parent.remove(element)
    if scene != "arm.xml":
        furniture = ElementTree.parse(EXAMPLES / scene).findall("worldbody/body")
        ElementTree.SubElement(world, "frame", pos=f"{forward} 0 0").extend(furniture)
    ElementTree.ElementTree(root).write(folder / scene)


def drafted(example: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The bone is as wide as the examples' cubes, so its draft serves every job that lifts."""
    if "object" not in example:
        name, words = Path(example["model"]).stem, ["open", "--model", example["model"]]
    elif example.get("opening") == 0:
        name, words = "push", ["push", "--pose", "--object", "tee.obj", "--model", "arm.xml"]
    else:
        name, words = "pick", ["pick", "--object", "bone.obj", "--model", "arm.xml"]
    if not (file := folder / f"draft-{name}.toml").exists():
        subprocess.run([sys.executable, "-m", "her", "new", *words, "--out", file.name], cwd=folder, check=True)
    return {key: value for key, value in tomllib.loads(file.read_text()).items() if key not in ("object", "joint")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=sorted(file.stem for file in EXAMPLES.glob("*.toml")))
    parser.add_argument("--forward", type=float, required=True, help="how much further from the base the jobs lie")
    options = parser.parse_intermixed_args()
    folder, forward = options.folder, options.forward
    folder.mkdir(parents=True, exist_ok=True)
    for mesh in EXAMPLES.glob("*.obj"):
        shutil.copy(mesh, folder)
    for scene in EXAMPLES.glob("*.xml"):
        write_scene(options.model, scene.name, folder, forward)
    for job in options.jobs:
        example = tomllib.loads((EXAMPLES / f"{job}.toml").read_text())
        for one in example.get("object", ()):
            one |= {key: np.add(one[key], [forward, 0, 0]).round(4).tolist() for key in ("start", "goal") if key in one}
        own = {key: value for key, value in example.items() if key not in OF_THE_ARM}
        (folder / f"{job}.toml").write_text(tomli_w.dumps(drafted(example, folder) | own))


if __name__ == "__main__":
    main()
