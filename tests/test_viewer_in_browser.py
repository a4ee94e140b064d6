"""`her view` in a real browser, with real mouse events."""

import contextlib
import io
import re
import shutil
import socket
import subprocess
import threading
import time

import numpy as np
import pytest
from helpers import assert_same_run, finish, start, wait_until
from PIL import Image
from scipy import ndimage
from small_arm import written
from viewing import goal, mark, opened, place

import her
from her.viewer.camera import FIELD_OF_VIEW

SIZE = {"width": 900, "height": 600}
PATIENCE = 120  # seconds


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--enable-unsafe-swiftshader"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def page_at(browser, address):
    with browser.new_page(viewport=SIZE) as page:
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(1000 * PATIENCE)
        errors = []
        page.on("pageerror", lambda error: errors.append(error))  # older Playwrights refuse a built-in
        page.goto(address)
        page.get_by_text(re.compile(r"Episode \d+, step")).wait_for()
        yield page
        assert errors == []


class Watcher:
    """A user at a page. The viewer runs in this thread, and only while the user waits."""

    def __init__(self, viewer, page):
        self.viewer, self.page = viewer, page
        self.until(lambda: self.picture().std() > 10 and self.coloured("green").any())

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.page.inner_text("body")
            self.page.wait_for_timeout(100)
            self.viewer.tick()

    def reads(self, text):
        self.until(lambda: text in self.page.inner_text("body"))

    @property
    def canvas(self):
        return self.page.locator("canvas").first.bounding_box()

    def picture(self):
        return np.array(Image.open(io.BytesIO(self.page.screenshot(clip=self.canvas))).convert("RGB"), int)

    def coloured(self, name):
        red, green, blue = np.moveaxis(self.picture(), 2, 0)
        return {"green": green > np.maximum(red, blue) + 30, "magenta": np.minimum(red, blue) > green + 80}[name]

    def pixel(self, point):
        """Where a point appears, from the first camera."""
        camera, box = self.viewer.picture.camera, self.canvas
        offset = point - camera.position
        scale = box["height"] / 2 / np.tan(FIELD_OF_VIEW / 2) / (offset @ camera.forward)
        return box["width"] / 2 + scale * offset @ camera.right, box["height"] / 2 - scale * offset @ camera.up

    def take(self, point, to):
        """Presses the mouse on a point of the scene, and moves it to a pixel."""
        self.page.mouse.move(*self.pixel(point))
        self.page.mouse.down()
        self.page.mouse.move(*to, steps=2)
        self.until(lambda: self.viewer._held)

    def let_go(self):
        self.page.mouse.up()
        self.until(lambda: not self.viewer._held)

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).click()


@pytest.fixture
def watch(browser):
    def watching(name, step=0):
        viewer = stack.enter_context(opened(name))
        viewer.use("time", step)
        viewer.tick()
        return Watcher(viewer, stack.enter_context(page_at(browser, f"http://127.0.0.1:{viewer.server.get_port()}")))

    with contextlib.ExitStack() as stack:
        yield watching


def test_a_block_and_its_goal_are_dragged_by_their_bodies(watch):
    user = watch("FetchPush-v4")
    viewer, page = user.viewer, user.page
    user.reads("Shipped policy")
    assert ndimage.binary_erosion(user.coloured("green"), np.ones((40, 40))).any()

    # The block is dropped on its goal, and the camera stays where it was.
    wanted, top = np.array(goal(viewer).position), np.array([0, 0, 0.025])
    (client,) = viewer.server.get_clients().values()
    user.take(place(viewer, "object0") + top, user.pixel(wanted + top))
    user.let_go()
    np.testing.assert_allclose(place(viewer, "object0"), wanted, atol=0.01)
    np.testing.assert_allclose(client.camera.position, viewer.picture.camera.position, atol=1e-3)
    user.reads("Success")

    # The goal is taken away while paused, and then held for longer than an episode.
    away = np.array(mark(viewer, "goal region").position) + np.array([0.1, 0.1, 0])
    page.wait_for_timeout(500)
    user.take(wanted + top, user.pixel(away + top))
    user.reads("Not at the goal")
    viewer.panel.paused.value = False
    for _ in range(80):
        viewer.tick()
    viewer.panel.paused.value = True
    user.let_go()
    assert (viewer.play.number, viewer.time) == (1, 80)
    np.testing.assert_allclose(goal(viewer).position, away, atol=0.01)


def test_a_task_file_shows_its_regions_its_effector_and_its_whole_arm(watch, tmp_path):
    user = watch(written(tmp_path))
    viewer = user.viewer
    for text in ("task.toml", "There is no policy", "where they start", "where goals lie", "effector", "Drag a goal"):
        user.reads(text)
    assert {"cube", "cube's goal", "the effector"} <= viewer.picture._labels.keys()
    rows, columns = np.nonzero(user.coloured("magenta"))
    effector = user.pixel(mark(viewer, "the effector").position)
    np.testing.assert_allclose([columns.mean(), rows.mean()], effector, atol=25)
    for body in viewer.play.frames[0].positions:
        np.testing.assert_array_less(np.abs(np.subtract(user.pixel(body), 300)), 290)
    for button, text in [("Step", "step 1."), ("Back", "step 0."), ("Reset", "Episode 2")]:
        user.press(button)
        user.reads(text)


@pytest.mark.slow
def test_the_hands_block_has_faces_and_a_goal_that_turns(watch):
    user = watch("HandManipulateBlockRotateZ-v1")
    viewer = user.viewer
    picture, before = user.picture(), np.array(goal(viewer).orientation)
    for point in (place(viewer, "object"), np.array(goal(viewer).position)):
        x, y = map(int, user.pixel(point))
        around = picture[y - 50 : y + 50, x - 50 : x + 50].reshape(-1, 3)
        coloured = around[np.ptp(around, axis=1) > 80]
        assert (np.unique(coloured // 128, axis=0, return_counts=True)[1] > 500).sum() >= 2
    user.take(goal(viewer).position, np.add(user.pixel(goal(viewer).position), (-100, 0)))
    user.let_go()
    assert 2 * np.arccos(abs(before @ goal(viewer).orientation)) == pytest.approx(np.pi / 2, abs=0.15)


@pytest.mark.slow
def test_shift_lifts_a_block_and_control_turns_it(watch):
    user = watch("FetchPickAndPlace-v4")
    viewer, page = user.viewer, user.page
    raised = place(viewer, "object0") + np.array([0, 0, 0.2])
    page.keyboard.down("Shift")
    user.take(place(viewer, "object0"), user.pixel(raised))
    user.let_go()
    page.keyboard.up("Shift")
    np.testing.assert_allclose(place(viewer, "object0"), raised, atol=0.01)
    page.wait_for_timeout(500)
    page.keyboard.down("Control")
    user.take(raised, np.add(user.pixel(raised), (50, 0)))
    user.let_go()
    turn = viewer.play.data.joint("object0:joint").qpos[3:]
    np.testing.assert_allclose(turn, [np.cos(np.pi / 8), 0, 0, np.sin(np.pi / 8)], atol=0.05)


@pytest.mark.slow
def test_a_mazes_ball_finds_a_goal_that_is_dragged(watch):
    user = watch("PointMaze_Large_Diverse_GR-v3")
    viewer, wanted = user.viewer, np.array([0.5, 1, 0])
    user.take(goal(viewer).position, user.pixel(wanted))
    user.let_go()
    viewer.use("time", viewer.play.limit)
    viewer.use("time", [frame.at_goal for frame in viewer.play.frames].index(True))
    user.reads("Success")
    assert np.linalg.norm(place(viewer, "particle") - wanted) < 0.7


@pytest.mark.slow
def test_a_slider_makes_a_policy_fail_and_the_failure_is_found(watch):
    user = watch("FetchReach-v4")
    left, top, width, height = user.page.locator(".mantine-Slider-track").nth(1).bounding_box().values()
    user.page.mouse.click(left + width - 1, top + height / 2)
    user.until(lambda: user.viewer.play.conditions.delay == 10)
    user.press("Next failure")
    user.reads("This one failed")
    left, top, width, height = user.page.locator(".mantine-Slider-track").first.bounding_box().values()
    user.page.mouse.click(left + width / 2, top + height / 2)
    user.until(lambda: 20 < user.viewer.time < 30)


@contextlib.contextmanager
def forwarded(port):
    """Gives another local port that leads to this one, as `ssh -L` does."""

    def copy(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


@pytest.mark.slow
def test_a_run_is_watched_through_a_tunnel_as_it_trains_and_ends_as_it_would_have(browser, tmp_path):
    """The run waits after each evaluation until it is told to go on."""
    script = """if True:
        import sys, her
        from helpers import TINY
        settings = TINY | {"steps": 240, "eval_every": 80, "checkpoint_every": 80, "probe": False}
        her.train(her.Config("mujoco_tasks:Brick-v0", sys.argv[1], **settings), lambda _: sys.stdin.readline())
    """
    watched, alone = tmp_path / "watched", tmp_path / "alone"
    finish(start(alone, program=("-c", script)))
    run = start(watched, program=("-c", script), stdin=subprocess.PIPE)
    wait_until((watched / "about.json").exists, run)
    view = start("view", watched, "--port", free_port())
    try:
        assert "has saved no policy yet" in view.stderr.readline()
        print(file=run.stdin, flush=True)
        port = next(line for line in view.stdout if line.startswith("Open http")).split()[1].rpartition(":")[2]
        with forwarded(int(port)) as tunnel, page_at(browser, f"http://127.0.0.1:{tunnel}") as page:
            for steps in (80, 160, 240):
                page.get_by_text(re.compile(rf"Success rate: \S+ after {steps} steps")).wait_for()
                page.get_by_text(f"(critic of {steps} steps)").wait_for()
                best = her.load_policy(watched).origin["steps"]
                page.get_by_text(f"Best policy of watched, after {best} steps").wait_for()
                if steps < 240:
                    print(file=run.stdin, flush=True)
            assert best > 80
            assert page.locator("svg[role=img] polyline").count() == 2
        finish(run)
    finally:
        for job in (view, run):
            job.terminate()
            job.communicate()
    assert_same_run(watched, alone)
