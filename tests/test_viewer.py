"""`her view`, without a browser: its marks, its dragging, its stepping, the runs that it follows and its server."""

import contextlib
import io
import re
import shutil
import socket
import threading
from unittest import mock

import msgspec
import mujoco
import numpy as np
import psutil
import pytest
import torch
import trimesh
import viser
from helpers import ROOT, start, train
from scipy.spatial.transform import Rotation
from small_arm import written
from viewing import goal, mark, opened, place
from viser import _messages
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import her
from her.cli import main
from her.robots.ids import robot_in
from her.viewer.dragging import Pointer
from her.viewer.meshes import MOST_TRIANGLES, Meshes


@pytest.fixture
def view():
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(opened(name))


MAZE = "PointMaze_Large_Diverse_GR-v3"


def dragged(viewer, held, begin, shift=(0, 0, 0), modifier=None, screen=(0, 0), phases=("start", "end")):
    """As if the pointer went from `begin` by `shift`, seen from the first camera."""
    eye, begin = viewer.picture.camera.position, np.array(begin)
    grabbed, pointer = Pointer(eye, begin, np.zeros(2)), Pointer(eye, begin + shift, np.array(screen))
    for phase in phases:
        viewer.drag(held, phase, pointer, grabbed, modifier)
    viewer.tick()


def moved_goal(viewer, shift=(0, 0, 0), number=0, **options):
    dragged(viewer, goal(viewer, number).name, goal(viewer, number).position, shift, **options)
    return np.array(goal(viewer, number).position)


def said(text):
    return text._handle.content


def next_failure(viewer):
    viewer.use("button", "Next failure")
    while viewer._tried is not None:
        viewer.tick()


def test_the_policy_follows_a_goal_that_is_slid_and_lifted(view):
    viewer = view("FetchReach-v4")
    wanted = np.array([1.4, 0.65, 0.6])
    moved_goal(viewer, (wanted - goal(viewer).position) * [1, 1, 0])
    np.testing.assert_allclose(moved_goal(viewer, wanted - goal(viewer).position, modifier="shift"), wanted, atol=1e-9)
    viewer.use("time", 20)
    viewer.tick()
    assert np.linalg.norm(viewer.play.task.env.unwrapped._get_obs()["achieved_goal"] - wanted) < 0.05
    assert "Success" in said(viewer.panel.status)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["FetchPush-v4", "FetchPickAndPlace-v4", "FetchSlide-v4", "FetchReach-v4"])
def test_fetchs_regions_are_where_its_episodes_start_and_end(task):
    env = her.make_env(task).unwrapped
    seen = [env.reset(seed=seed)[0] for seed in range(150)]
    marks = {one.role: one for one in robot_in(env).marks()}
    for role, key in [("region", "desired_goal"), ("start", "achieved_goal")][: 1 + env.has_object]:
        places, (middle, sides) = np.array([one[key] for one in seen]), (marks[role].position, marks[role].size)
        np.testing.assert_allclose(places.min(0), middle - np.divide(sides, 2), atol=0.02)
        np.testing.assert_allclose(places.max(0), middle + np.divide(sides, 2), atol=0.02)


def test_a_pushed_block_and_its_goal_stay_on_the_table_and_in_their_region(view):
    viewer = view("FetchPush-v4")
    region, (x, y, z), block = mark(viewer, "goal region"), goal(viewer).position, place(viewer, "object0")
    np.testing.assert_allclose(moved_goal(viewer, (0, 0, 0.1), modifier="shift"), (x, y, z))
    np.testing.assert_allclose(moved_goal(viewer, (0, 1, 0)), (x, region.position[1] + 0.15, z))
    dragged(viewer, viewer.picture.objects[0], block, (0, 0, 0.1), "shift")
    np.testing.assert_allclose(place(viewer, "object0"), block)
    assert "Shift" not in said(viewer.panel.legend)


def test_an_object_hangs_until_it_is_let_go(view):
    viewer = view("FetchPickAndPlace-v4")
    viewer.play.policy, viewer.panel.paused.value = None, False
    block, heights = place(viewer, "object0"), []
    for phases in (["start"], ["end"]):
        dragged(viewer, viewer.picture.objects[0], block, (0, 0, 0.2), "shift", phases=phases)
        for _ in range(15):
            viewer.tick()
        heights.append(place(viewer, "object0")[2] - block[2])
    assert heights == pytest.approx([0.2, 0], abs=0.005)


@pytest.mark.slow
def test_the_verdict_follows_a_drag_while_paused_and_a_held_goal_outlasts_the_episode(view):
    viewer = view("FetchPush-v4")
    viewer.use("time", 50)
    viewer.tick()
    assert "Success" in said(viewer.panel.status)
    middle = np.array(mark(viewer, "goal region").position)
    far = moved_goal(viewer, np.sign(middle - goal(viewer).position) * [1, 1, 0], phases=["start"])
    assert "Not at the goal" in said(viewer.panel.status)
    viewer.panel.paused.value = False
    for _ in range(100):
        viewer.tick()
    assert (viewer.play.number, viewer.time, goal(viewer).position) == (1, 150, pytest.approx(far))
    moved_goal(viewer, phases=["end"])
    for _ in range(80):
        viewer.tick()
    assert viewer.play.number == 2


@pytest.mark.parametrize(("task", "tilts"), [("RotateZ", False), ("RotateXYZ", True)])
def test_the_hands_goal_turns_only_as_its_task_turns_it(view, task, tilts):
    viewer = view(f"HandManipulateBlock{task}-v1")
    env = viewer.play.task.env.unwrapped
    before = env.goal.copy()
    moved_goal(viewer, screen=(0.1, 0.1))
    turn = Rotation.from_quat(env.goal[3:], scalar_first=True) * Rotation.from_quat(before[3:], scalar_first=True).inv()
    np.testing.assert_array_equal(env.goal[:3], before[:3])
    assert (np.abs(turn.as_rotvec()[:2]).max() > 1e-9) == tilts
    assert tilts or turn.as_rotvec()[2] == pytest.approx(0.3 * np.pi)


def test_neither_a_mazes_goal_nor_its_ball_goes_into_a_wall(view):
    viewer = view(MAZE)
    env = viewer.play.task.env.unwrapped
    free, other, wall = (np.append(env.maze.cell_rowcol_to_xy(np.array(cell)), 0) for cell in [(1, 2), (7, 9), (2, 2)])
    assert mark(viewer, "tolerance").size[0] == pytest.approx(0.9, abs=0.005)
    for wanted, reached in [(free, free), (wall, free)]:
        moved_goal(viewer, wanted - goal(viewer).position)
        np.testing.assert_allclose(env.goal, reached[:2], atol=1e-9)
    for wanted, reached in [(other, other), (wall, other)]:
        dragged(viewer, viewer.picture.objects[0], place(viewer, "particle"), wanted - place(viewer, "particle"))
        np.testing.assert_allclose(env.data.qpos, reached[:2], atol=1e-9)
    viewer.use("button", "Step")
    route = viewer._route()
    assert len(route) > 4
    np.testing.assert_allclose(route[[0, -1]], [other, free], atol=0.05)


@pytest.mark.parametrize("task", ["Brick", "Pose", "Planar", "Tip"])
def test_an_own_tasks_goal_is_found_drawn_and_moved(view, task):
    viewer = view(f"mujoco_tasks:{task}-v0")
    env, brick = viewer.play.task.env.unwrapped, viewer.play.data.model.body("<b>brick").id
    origin = [-0.3, 0] if task == "Tip" else [0, 0]
    np.testing.assert_allclose(goal(viewer).position[:2], env.desired()[:2] + origin, atol=1e-6)
    assert goal(viewer).body == (None if task == "Tip" else brick)
    assert mark(viewer, "tolerance").size[0] == pytest.approx(0.06)
    moved_goal(viewer, np.append(np.add([0.1, 0.05], origin) - goal(viewer).position[:2], 0))
    before = Rotation.from_quat(goal(viewer).orientation, scalar_first=True).as_rotvec()[2]
    moved_goal(viewer, modifier="cmd/ctrl", screen=(0.05, 0.2))
    viewer.use("button", "Step")
    yaw = before + 0.15 * np.pi
    rest = {"Brick": [0.02], "Tip": [0.2], "Planar": [yaw], "Pose": [0.02, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]}
    np.testing.assert_allclose(viewer.play.frames[-1].seen["desired_goal"][0], [0.1, 0.05, *rest[task]], atol=1e-6)


def test_an_own_tasks_verdict_follows_its_object_while_paused(view):
    viewer = view("mujoco_tasks:Brick-v0")
    for miss, verdict in [(0.04, "Not at the goal"), (0.02, "Success")]:
        brick, wanted = place(viewer, "<b>brick"), np.array(goal(viewer).position)
        dragged(viewer, viewer.picture.objects[0], brick, wanted - brick - [0, miss * np.sign(wanted[1]), 0])
        assert verdict in said(viewer.panel.status)


def test_a_goal_of_joint_angles_is_a_ghost_of_the_links(view):
    viewer = view("mujoco_tasks:Joints-v0")
    shoulder, elbow = viewer.play.task.env.unwrapped.desired()
    lower, half = mark(viewer, "lower's goal"), (shoulder + elbow) / 2
    np.testing.assert_allclose(lower.position, [0.15 * np.cos(shoulder) - 0.3, 0.15 * np.sin(shoulder), 0.2], atol=1e-6)
    np.testing.assert_allclose(lower.orientation, [np.cos(half), 0, 0, np.sin(half)], atol=1e-6)


def test_what_cannot_be_drawn_is_named_and_what_cannot_be_set_has_no_handle(view):
    viewer = view("mujoco_tasks:Hidden-v0")
    assert "entries [3] match no body" in said(viewer.panel.legend)
    assert goal(viewer).handle is None
    viewer.panel.title.show("<i>name</i>")
    assert "<i>" not in said(viewer.panel.title)


def test_a_door_and_its_goal_swing_on_their_hinge(view):
    viewer = view(ROOT / "docs/examples/jobs/door.toml")
    data = viewer.play.data
    hinge, knob = data.joint("door"), data.site("knob").xpos.copy()

    start = hinge.qpos[0]
    swing = -0.5 if start > 0.75 else 0.5
    wanted = hinge.xanchor + Rotation.from_rotvec(hinge.xaxis * swing).apply(knob - hinge.xanchor)
    beyond = wanted + (wanted - hinge.xanchor) * [0.1, 0.1, 0]
    np.testing.assert_allclose(moved_goal(viewer, beyond - goal(viewer).position), wanted, atol=1e-3)
    ghost = mark(viewer, "door at its goal")
    assert "Not at the goal" in said(viewer.panel.status)
    dragged(viewer, viewer.picture.objects[0], knob, beyond - knob)
    assert hinge.qpos[0] == pytest.approx(start + swing)
    assert "Success" in said(viewer.panel.status)
    np.testing.assert_allclose(ghost.orientation, viewer.play.frames[-1].orientations[ghost.body], atol=0.01)


@pytest.mark.parametrize("job", ["bin", "stack"])
def test_a_cube_that_is_put_where_it_belongs_succeeds(view, job):
    viewer = view(ROOT / f"docs/examples/jobs/{job}.toml")
    cube = viewer.play.data.model.body("cube").id
    assert goal(viewer).handle is None
    for modifier in ("shift", None):
        assert "Not at the goal" in said(viewer.panel.status)
        dragged(viewer, cube, place(viewer, "cube"), goal(viewer).position - place(viewer, "cube"), modifier)
    viewer.use("time", 5)
    viewer.tick()
    assert "Success" in said(viewer.panel.status)


def test_going_back_and_changing_a_step_keeps_what_came_before(view):
    viewer = view("FetchPush-v4")
    viewer.use("time", 5)
    first = moved_goal(viewer, (0.02, 0.02, 0))
    viewer.use("time", 30)
    frames = list(viewer.play.frames)
    viewer.use("time", 13)
    viewer.use("button", "Back")
    moved_goal(viewer)
    assert (viewer.time, len(viewer.play.frames)) == (12, 13)
    for old, new in zip(frames, viewer.play.frames, strict=False):
        np.testing.assert_allclose(new.positions, old.positions, atol=1e-9)
    np.testing.assert_allclose(goal(viewer).position, first)


@pytest.mark.slow
def test_the_next_failure_is_the_one_that_her_eval_finds(view):
    outcomes = [one["success"] for one in her.evaluate("FetchSlide-v4", episodes=40)["per_episode"]]
    viewer = view("FetchSlide-v4")
    next_failure(viewer)
    assert viewer.play.number == outcomes.index(False, 1) + 1 > 2
    assert f"step 50. The end.</div><div>This one failed, after {viewer.play.number - 2} that" in said(
        viewer.panel.status
    )


def test_a_search_for_a_failure_ends_if_there_is_none(view, monkeypatch):
    monkeypatch.setattr("her.viewer.viewer._MOST_TRIED", 3)
    viewer = view("FetchReach-v4")
    next_failure(viewer)
    assert "None of the last 3 episodes failed" in said(viewer.panel.status)


@pytest.mark.parametrize("task", ["FetchPush-v4", "task file"])
def test_each_slider_changes_the_same_episode_and_leaves_no_trace(view, task, tmp_path):
    viewer = view(written(tmp_path) if task == "task file" else task)
    delay, noise, mass = viewer.panel._sliders
    model, body = viewer.play.data.model, viewer.picture.objects[0]
    masses = model.body_mass.copy()

    def played():
        viewer.tick()
        viewer.play.policy = mock.Mock(choose=lambda seen: np.ones((1, viewer.play.task.action_spec.size), np.float32))
        viewer.use("time", 6)
        return np.array([frame.seen["observation"][0, :3] for frame in viewer.play.frames])

    plain = played()
    delay.value = 3
    np.testing.assert_allclose(played()[3:], plain[:4], atol=0.004)
    delay.value, noise.value = 0, 0.01
    assert (played() - plain).std() == pytest.approx(0.01, rel=0.4)
    noise.value, mass.value = 0, 4
    played()
    np.testing.assert_allclose(model.body_mass, masses * np.where(np.arange(model.nbody) == body, 4, 1))
    mass.value = 1
    np.testing.assert_allclose(played(), plain, atol=1e-9)
    np.testing.assert_array_equal(model.body_mass, masses)


def test_the_critics_value_is_that_of_the_checkpoints_network(view, reach_run, tmp_path):
    folder = shutil.copytree(reach_run.out, tmp_path / "run")
    (folder / ".checkpoint.new").mkdir()  # as while a run writes its next checkpoint
    files = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    viewer = view(folder / "checkpoint")
    viewer.use("time", 5)
    viewer.tick()
    agent, policy = viewer._critic._agent, viewer.play.policy

    for frame, value in zip(viewer.play.frames, viewer._values, strict=True):
        inputs, action = (torch.from_numpy(one(frame.seen)).float() for one in (policy.normalised, policy.actions))
        assert value == pytest.approx(
            agent.batches.returns.to_task_units(agent.learner.value(inputs, action).item()), abs=1e-4
        )
    assert f"Value: {viewer._values[5]:.2f} (critic of {reach_run.steps} steps)" in said(viewer.panel.values)
    assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == files


def test_a_new_policy_plays_from_the_next_episode_and_a_damaged_one_does_not(view, tmp_path):
    short = {"eval_episodes": 2, "probe": False, "eval_every": 80}
    run = train("mujoco_tasks:Brick-v0", tmp_path / "run", steps=80, **short)
    viewer = view(run.out)
    her.train(her.Config(resume=run.out, steps=160))
    viewer.tick()
    assert "after 80 steps</div><div>A newer one" in said(viewer.panel.title)
    assert re.search(r'points="154.0,\S+ 264.0,\S+".*<circle cx="154.0"', said(viewer.panel.success), re.DOTALL)
    viewer.use("button", "Reset")
    (run.out / "policy.safetensors").write_text("half")
    viewer.use("button", "Reset")
    viewer.tick()
    assert "after 160 steps" in said(viewer.panel.title)
    assert "truncated" in said(viewer.panel.title)


def test_a_geom_that_a_reset_paints_is_drawn_again(view):
    viewer = view("mujoco_tasks:Brick-v0")
    (brick,) = viewer.picture.objects
    before = viewer.picture._bodies[brick].glb_data
    viewer.play.data.model.geom_rgba[-1] = 0, 0, 1, 1
    viewer.use("button", "Reset")
    viewer.tick()
    assert viewer.picture._bodies[brick].glb_data != before


def test_a_detailed_mesh_is_thinned_and_keeps_its_size():
    ball = trimesh.creation.icosphere(6, 0.1)
    spec = mujoco.MjSpec()
    spec.add_mesh(name="ball", uservert=ball.vertices.ravel(), userface=ball.faces.ravel(), maxhullvert=8)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="ball")
    (piece,) = Meshes(spec.compile(), (), 1).bodies[0]
    assert 5000 < len(piece.corners) <= MOST_TRIANGLES < len(ball.faces)
    np.testing.assert_allclose(np.linalg.norm(piece.corners, axis=2), 0.1, atol=5e-4)


def test_a_cube_texture_shows_each_of_its_faces_on_its_own_side():
    model = mujoco.MjModel.from_xml_string("""<mujoco><asset>
        <texture name="sides" type="cube" builtin="flat" width="4" height="4"/><material name="sides" texture="sides"/>
        </asset><worldbody><geom type="box" size="1 2 3" material="sides"/></worldbody></mujoco>""")
    model.tex_data.reshape(6, -1)[:] = 40 * np.arange(6)[:, None]  # in the order +x, -x, +y, -y, +z, -z
    meshes = Meshes(model, (), 1)
    box = trimesh.load_scene(io.BytesIO(meshes.glb(meshes.bodies[0])), "glb").to_mesh()
    picture = box.visual.material.baseColorTexture
    shades = trimesh.visual.uv_to_color(box.visual.uv[box.faces].mean(1), picture)[:, 0]
    assert shades.tolist() == [40 * (2 * np.abs(normal).argmax() + (normal.sum() < 0)) for normal in box.face_normals]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("arm.xml", "her new push --model arm.xml"),
        ("FetchPush", "FetchPush-v4"),
        ("FetchPusj-v4", "FetchPush-v4"),
        ("runs/none", "There is no run or policy at runs/none"),
        ("none.safetensors", "There is no policy file"),
        ("CartPole-v1", "use her render"),
        ("toys:Point-v0", "use her render"),
    ],
)
def test_what_it_cannot_show_gets_advice(name, advice, capsys):
    assert main(["view", name]) == 2
    assert advice in capsys.readouterr().err


@pytest.mark.slow
def test_it_says_when_it_takes_another_port():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        job = start("view", "mujoco_tasks:Brick-v0", "--port", port)
        used = next(line for line in job.stdout if line.startswith("Open")).split()[1].rpartition(":")[2]
        job.terminate()
        assert f"port {port} is not free, so this view uses {used}" in job.communicate()[1]


@pytest.fixture
def server(view, monkeypatch):
    """A viewer's server, with a mock in place of the tunnel, so that nothing leaves this machine."""
    monkeypatch.setattr("viser._viser.ViserTunnel", mock.Mock(return_value=mock.Mock(get_status=lambda: "failed")))
    return view("mujoco_tasks:Brick-v0").server


def page_socket(server, address, origin):
    """Connects to the server with the headers that a page at `origin` would send to `address`."""
    link = socket.create_connection(("127.0.0.1", server.get_port()))
    protocols = [f"viser-v{viser.__version__}"]
    return connect(f"ws://{address}", sock=link, origin=origin, subprotocols=protocols, max_size=None, max_queue=None)


def test_only_the_viewers_own_page_may_connect(server):
    listening = [one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN]
    assert {one.ip for one in listening if one.port == server.get_port()} == {"127.0.0.1"}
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
