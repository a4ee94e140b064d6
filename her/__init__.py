"""Goal-conditioned robot learning. The names in `__all__` are the whole Python interface."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from her.errors import HerError, InputError, Interrupted

if TYPE_CHECKING:
    from her.agents.hindsight.aid import Aid
    from her.agents.hindsight.learner import Learner
    from her.arms.deploy.controller import Controller
    from her.envs.lookup import make_env
    from her.evaluation.success import evaluate
    from her.inputs.input import Input
    from her.planners.planner import Planner
    from her.policies.loading import load_policy
    from her.reports.curves import plot
    from her.reports.video import render
    from her.run.config import Config
    from her.run.training import train

__all__ = [
    "Aid",
    "Config",
    "Controller",
    "HerError",
    "Input",
    "InputError",
    "Interrupted",
    "Learner",
    "Planner",
    "evaluate",
    "load_policy",
    "make_env",
    "plot",
    "render",
    "train",
]

# Imported on first use, so that loading a policy needs no MuJoCo, MPI or torch.
_HOMES = {
    "Aid": "her.agents.hindsight.aid",
    "Config": "her.run.config",
    "Controller": "her.arms.deploy.controller",
    "Input": "her.inputs.input",
    "Learner": "her.agents.hindsight.learner",
    "Planner": "her.planners.planner",
    "evaluate": "her.evaluation.success",
    "load_policy": "her.policies.loading",
    "make_env": "her.envs.lookup",
    "plot": "her.reports.curves",
    "render": "her.reports.video",
    "train": "her.run.training",
}

if sys.modules.get("gymnasium"):  # then gymnasium.make may be asked for her's own tasks
    importlib.import_module("her.tasks")
if os.environ.get("MUJOCO_GL", "").lower().strip() == "osmesa":  # then Mesa loads as soon as MuJoCo does
    importlib.import_module("her.envs.rendering").load_triton_first()


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("her")
    if name not in _HOMES:
        raise AttributeError(f"module 'her' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
