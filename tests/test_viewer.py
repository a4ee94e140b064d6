"""`her view`, also in a real browser."""

import contextlib
import re
import shutil
import socket
import threading
import types
from unittest import mock

import msgspec
import numpy as np
import psutil
import pytest
import viser
from helpers import start
from test_task_files import written
from viser import _messages
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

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


@pytest.fixture
def server(view, tmp_path, monkeypatch):
    """A viewer's server, with a mock in place of the tunnel, so that nothing leaves this machine."""
    monkeypatch.setattr("viser._viser.ViserTunnel", mock.Mock(return_value=mock.Mock(get_status=lambda: "failed")))
    return view(None, Task(written(tmp_path), stock=True, copies=1)).server


def page_socket(server, address, origin):
    """Connects to the server with the headers that a page at `origin` would send to `address`."""
    link = socket.create_connection(("127.0.0.1", server.get_port()))
    protocols = [f"viser-v{viser.__version__}"]
    return connect(f"ws://{address}", sock=link, origin=origin, subprotocols=protocols, max_size=None, max_queue=None)


def test_only_the_viewers_own_page_may_connect(server):
    own = f"127.0.0.1:{server.get_port()}"
    for address in (own, "localhost:9000"):  # the second comes through a tunnel
        with page_socket(server, address, f"http://{address}") as page:
            assert page.recv(60)
    strangers = [(own, origin) for origin in ("https://example.org", "http://127.0.0.1:1", "null")]
    strangers += [("example.org:8080", "http://example.org:8080"), (f"{own}/?websocket=ws://a", f"http://{own}")]
    for address, origin in strangers:
        with pytest.raises(InvalidStatus, match="403"):
            page_socket(server, address, origin)


def test_a_page_cannot_open_a_public_tunnel(server):
    handled = threading.Event()
    server._websock_server.register_handler(_messages.ShareUrlRequest, lambda *_: handled.set())  # after any other
    with page_socket(server, "localhost", "http://localhost") as page:
        page.send(msgspec.msgpack.encode({"type": "ShareUrlRequest"}))
        assert handled.wait(60)
    server._thread_executor.shutdown()  # waits for a handler that has started
    viser._viser.ViserTunnel.assert_not_called()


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
@pytest.mark.parametrize("source", ["FetchPush-v4", "HandManipulateBlockRotateZ-v1", "task file"])
def test_in_a_browser_it_runs_pauses_and_resets(source, tmp_path):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    job = start("view", written(tmp_path) if source == "task file" else source, "--port", free_port())
    try:
        address = next(line for line in job.stdout if line.startswith("Open http://127.0.0.1:")).split()[1]
        with sync_api.sync_playwright() as playwright, forwarded(int(address.rpartition(":")[2])) as tunnel:
            browser = playwright.chromium.launch(executable_path=browser_path, args=["--enable-unsafe-swiftshader"])
            page = browser.new_page(viewport={"width": 640, "height": 400})
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{tunnel}" if source == "task file" else address)
            status = page.get_by_text(re.compile(r"Episode \d+, step [1-9]"))
            status.wait_for()
            page.get_by_label("Pause").click()
            page.get_by_role("button", name="Reset", exact=True).click()
            page.get_by_text(re.compile(r"Episode ([2-9]|\d\d+), step 0\.")).wait_for()
            browser.close()
    finally:
        job.terminate()
        job.communicate()
