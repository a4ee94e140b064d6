"""A model's files are found as MuJoCo finds them, and a run keeps those that it uses."""

import json
import os
import shutil
import struct

import mujoco
import numpy as np
import pytest
from helpers import TESTS, train
from PIL import Image
from small_arm import ARM, REACH, SHORT, TETRAHEDRON, edited, with_mesh, written

import her
from her.cli import main
from her.formats import limits

CHILD = """<mujoco><compiler meshdir="meshes"/><asset><mesh file="chip.obj"/></asset>
<worldbody><body name="part" pos="0.5 0.5 0.5"><geom type="mesh" mesh="chip"/></body></worldbody></mujoco>"""
ATTACHED = ("<asset>", '<asset><model name="tool" file="tool/tool.xml"/>')
ATTACHED += ("</worldbody>", '<attach model="tool" body="part" prefix="tool/"/></worldbody>')
SIDES = " ".join(f'file{side}="{n}.png"' for n, side in enumerate(["right", "left", "up", "down", "front", "back"]))


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


def kept(file, folder):
    """The model as it opens from a run's copy, and the names in that copy."""
    robot = her.make_env(file).unwrapped.robot
    robot.keep_in(folder / "task.toml")
    env = her.make_env(folder / "task.toml").unwrapped
    assert env.robot.checksum() == robot.checksum()
    return env.model, sorted(one.name for one in folder.iterdir())


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("arm.xml", ATTACHED),
        ("arm.xml", (*ATTACHED, ' meshdir="meshes"', "", 'file="chip.obj"', 'file="meshes/chip.obj"')),
        ("arm.xml", ('file="chip.obj"', 'file="far/away/chip.obj"', "<compiler", '<compiler strippath="true"')),
        ("arm.xml", ('meshdir="meshes"', 'meshdir="tool\\meshes"')),
        ("ARM.XML", ATTACHED),
        ("arm.mjcf", ('<asset><mesh file="chip.obj"/></asset>', '<include file="tool/assets.xml"/>')),
    ],
    ids=["attach", "attach with another meshdir", "strippath", "backslashes", "XML", "mjcf"],
)
def test_a_run_gets_the_meshes_that_mujoco_loads(name, changes, tmp_path):
    put(tmp_path / "meshes/chip.obj", TETRAHEDRON)
    put(tmp_path / "tool/meshes/chip.obj", TETRAHEDRON.replace(".01", ".02"))
    put(tmp_path / "tool/tool.xml", CHILD)
    put(tmp_path / "tool/assets.xml", '<mujoco><asset><mesh file="chip.obj"/></asset></mujoco>')
    put(tmp_path / name, edited(with_mesh(), *changes))
    put(tmp_path / "task.toml", edited(REACH, "arm.xml", name))
    model, _ = kept(tmp_path / "task.toml", tmp_path / "kept")
    np.testing.assert_array_equal(model.mesh_vert, mujoco.MjModel.from_xml_path(str(tmp_path / name)).mesh_vert)


@pytest.mark.parametrize(
    ("compiler", "unused"),
    [
        ('discardvisual="true"', '<mesh file="../notes.txt"/>'),
        ("", '<mesh file="../secret.obj"/>'),
        ("", '<hfield file="../secret.png" size="1 1 1 1"/>'),
        ("", '<texture type="2d" file="../secret.png"/>'),
        ("", '<texture type="2d" file="../secret.png"/><material name="spare" texture="secret"/>'),
        ("", '<model name="tool" file="../tool.xml"/>'),
    ],
    ids=["text", "mesh", "hfield", "texture", "material", "model"],
)
def test_a_file_that_the_model_does_not_use_is_not_kept(compiler, unused, tmp_path):
    put(tmp_path / "notes.txt", "private")
    put(tmp_path / "secret.obj", TETRAHEDRON)
    put(tmp_path / "tool.xml", edited(CHILD, '<compiler meshdir="meshes"/>', "", "chip", "secret"))
    Image.new("L", (4, 4)).save(tmp_path / "secret.png")
    put(tmp_path / "arm/chip.obj", TETRAHEDRON)
    unused = f'{unused}<mesh name="spare" file="../secret.obj"/></asset>'
    model = edited(with_mesh(), 'meshdir="meshes"', compiler, "</asset>", unused)
    _, names = kept(written(tmp_path / "arm", REACH, model), tmp_path / "kept")
    assert names == ["0-chip.obj", "model.xml", "task.toml"]


@pytest.mark.parametrize("heading", ["", "<!-- This model and its assets were flattened by her. -->\n"])
def test_a_file_that_is_no_picture_cannot_pass_for_a_texture(heading, tmp_path):
    put(tmp_path / "notes.png", "private")
    assets = '<asset><texture type="2d" file="notes.png" embed="false"/><material name="m" texture="notes"/></asset>'
    model = heading + edited(ARM, "<worldbody>", f'{assets}<worldbody><site material="m"/>')
    with pytest.raises(her.InputError, match=r"MuJoCo cannot read .*notes"):
        her.make_env(written(tmp_path, REACH, model))


def test_textures_height_fields_and_skins_that_are_used_are_kept(tmp_path):
    for number in range(6):
        Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3) + 30 * number).save(tmp_path / f"{number}.png")
    skin = struct.pack("4i9f3i", 3, 0, 1, 1, *np.eye(3).ravel(), 0, 1, 2)
    put(tmp_path / "coat.skn", skin + struct.pack("40s7f4i3f", b"base", 0, 0, 0, 1, 0, 0, 0, 3, 0, 1, 2, 1, 1, 1))
    assets = f"""<asset><texture type="skybox" {SIDES}/><texture name="wood" type="2d" file="1.png"/>
    <texture name="spare" type="2d" file="2.png"/><material name="wood" texture="wood"/><skin file="coat.skn"/>
    <hfield name="hill" file="3.png" size=".1 .1 .1 .1"/></asset>
    <worldbody><light dir="0 1 -1"/><geom type="hfield" hfield="hill" material="wood" pos="2 2 0"/>"""
    model, names = kept(written(tmp_path, REACH, edited(ARM, "<worldbody>", assets)), tmp_path / "kept")
    assert names == ["0-3.png", "1-coat.skn", "2-cube.png", "3-1.png", "model.xml", "task.toml"]
    theirs = mujoco.MjModel.from_xml_path(str(tmp_path / "arm.xml"))
    np.testing.assert_array_equal(model.tex_data, theirs.tex_data[:-48])
    np.testing.assert_equal([model.hfield_data, model.skin_vert], [theirs.hfield_data, theirs.skin_vert])


def test_files_past_the_limit_are_refused_unread(tmp_path):
    put(tmp_path / "meshes/chip.obj", "")
    os.truncate(tmp_path / "meshes/chip.obj", limits.MODEL_BYTES)
    with pytest.raises(her.InputError, match="files pass the limit"):
        her.make_env(written(tmp_path, REACH, with_mesh()))


def test_an_edit_to_an_include_or_a_mesh_is_seen_in_the_same_process(tmp_path):
    file = written(tmp_path, REACH, edited(with_mesh(), "<option", '<include file="gravity.xml"/><option'))
    seen = []
    for gravity, size in ((-9, ".01"), (-3, ".01"), (-3, ".02")):
        put(tmp_path / "gravity.xml", f'<mujoco><option gravity="0 0 {gravity}"/></mujoco>')
        put(tmp_path / "meshes/chip.obj", TETRAHEDRON.replace(".01", size))
        model = her.make_env(file).unwrapped.model
        seen.append((model.opt.gravity[2], np.ptp(model.mesh_vert), model.body("hand").mass[0]))
    assert [one[0] for one in seen] == [-9, -3, -3]
    assert seen[2][1] == pytest.approx(2 * seen[1][1], rel=0.2)
    assert seen[2][2] > seen[1][2]


def test_latin_1_is_named_in_a_name_and_harmless_in_a_comment(tmp_path):
    file = written(tmp_path, REACH)
    put(tmp_path / "arm.xml", edited(ARM, "<option", "<!-- Épaule --><option").encode("latin-1"))
    her.make_env(file)
    for old, new in (('"turret"', '"épaule"'), ('"tip"', '"tip" material="é"')):
        put(tmp_path / "arm.xml", edited(ARM, old, new).encode("latin-1"))
        with pytest.raises(her.InputError, match="Save the model's files as UTF-8"):
            her.make_env(file)
    put(path := tmp_path / os.fsdecode(b"\xe9paule.xml"), ARM)
    (tmp_path / "link.xml").symlink_to(path)
    with pytest.raises(her.InputError, match="in its path, is not UTF-8"):
        her.make_env(file, model="link.xml")


def test_a_run_on_another_model_than_the_file_s_opens_without_it(tmp_path):
    home = tmp_path / "home"
    for name, gravity in (("other.xml", 3), ("third.xml", 5)):
        put(home / name, edited(ARM, "<option", f'<option gravity="0 0 -{gravity}"'))
    out = train(written(home, REACH), tmp_path / "run", **SHORT | {"steps": 100}, env_kwargs={"model": "other.xml"}).out
    (home / "other.xml").unlink()
    assert her.train(her.Config(resume=out, steps=200)).steps == 200
    assert main(["eval", str(out), "--episodes=1"]) == 0
    models = [her.make_env(out / "task/task.toml", model=name).unwrapped.model for name in ("other.xml", "third.xml")]
    assert [model.opt.gravity[2] for model in models] == [-3, -5]


def test_a_stored_run_with_meshes_and_values_past_today_s_limits_acts_the_same_and_resumes(tmp_path, capsys):
    folder = shutil.copytree(TESTS / "fixtures/runs-v3/task-file-with-meshes", tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    env = her.make_env(folder / "task/task.toml")
    policy, seen = her.load_policy(folder), env.reset(seed=0)[0]
    for _ in range(5):
        seen = env.step(policy.act(seen))[0]
    np.testing.assert_allclose(seen["observation"], expected, atol=1e-5)
    assert her.train(her.Config(resume=folder, steps=60)).steps == 60
    assert "has changed" not in capsys.readouterr().err
    her.make_env(folder / "task/task.toml", mass=2)
    with pytest.raises(her.InputError, match="joint_speed is 90"):
        her.make_env(folder / "task/task.toml", joint_speed=90)
