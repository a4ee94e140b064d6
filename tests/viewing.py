"""Opens viewers for the tests."""

import argparse
import contextlib

import numpy as np

from her.cli.view import _opened
from her.viewer.viewer import Viewer


@contextlib.contextmanager
def opened(name):
    """What `her view` would open, paused, on any free port."""
    policy, task = _opened(argparse.Namespace(policy=str(name), env=None, env_kwargs=None, wrapper=None, actor=None))
    viewer = Viewer(task, policy, 0)
    viewer.panel.paused.value = True
    try:
        yield viewer
    finally:
        viewer.server.stop()


def mark(viewer, name):
    return next(one for one in viewer.play.frames[viewer.time].marks if one.name.startswith(name))


def goal(viewer, number=0):
    return [one for one in viewer.play.frames[viewer.time].marks if one.role == "goal"][number]


def place(viewer, body):
    return np.array(viewer.play.frames[viewer.time].positions[viewer.play.data.model.body(body).id])
