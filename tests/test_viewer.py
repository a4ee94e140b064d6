"""`her view`, also in a real browser."""

import re
import shutil
import socket
import types

import numpy as np
import psutil
import pytest
from helpers import start
from test_task_files import written

from her.engine.comm import Communicator
from her.envs.task import Task
from her.evaluation.trained import open_trained
from her.reports.viewer import Viewer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def view(request):
    def opened(policy, task):
        viewer = Viewer(task, policy, free_port())
        request.addfinalizer(viewer.server.stop)
        viewer.repeats.value = False
        return viewer

    return opened


def test_the_policy_follows_a_goal_that_is_moved(view):
    policy, task = open_trained("FetchReach-v4", None, None, Communicator())
    viewer = view(policy, task)
    viewer.goals[0].position = (1.4, 0.65, 0.6)
    viewer._take_goal()
    for _ in range(20):
        viewer.tick()
    env = task.env.unwrapped
    assert np.linalg.norm(env._get_obs()["achieved_goal"] - [1.4, 0.65, 0.6]) < env.distance_threshold
    assert "Success" in viewer.status.content
    listening = [one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN]
    assert {one.ip for one in listening if one.port == viewer.server.get_port()} == {"127.0.0.1"}


def test_a_dragged_object_hangs_until_it_is_let_go(view, tmp_path):
    task = Task(written(tmp_path), stock=True, copies=1)
    viewer = view(None, task)
    ((joint, handle),) = viewer.objects.items()
    handle.position = (0.3, 0.2, 0.2)
    heights = []
    for phase in ("update", "end"):
        viewer._dragged(joint, types.SimpleNamespace(target=handle, phase=phase))
        for _ in range(15):
            viewer.tick()
        heights.append(task.env.unwrapped.data.body("cube").xpos[2])
    assert heights == pytest.approx([0.2, 0.015], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["FetchPush-v4", "HandManipulateBlockRotateZ-v1", "task file"])
def test_in_a_browser_it_runs_pauses_and_resets(source, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    job = start("view", written(tmp_path) if source == "task file" else source, "--port", free_port())
    try:
        address = next(line for line in job.stdout if line.startswith("Open http://127.0.0.1:")).split()[1]
        with sync_api.sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=browser_path, args=["--enable-unsafe-swiftshader"])
            page = browser.new_page(viewport={"width": 640, "height": 400})
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
            page.set_default_timeout(120_000)
            page.goto(address)
            status = page.get_by_text(re.compile(r"Episode \d+, step [1-9]"))
            status.wait_for()
            page.get_by_label("Pause").click()
            page.get_by_role("button", name="Reset", exact=True).click()
            page.get_by_text(re.compile(r"Episode ([2-9]|\d\d+), step 0\.")).wait_for()
            browser.close()
    finally:
        job.terminate()
        job.wait()
