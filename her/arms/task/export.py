"""Writes a task file's scene as it trains, for a MuJoCo loop of one's own."""

from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from her.arms.model.mjcf import compiled
from her.arms.task.building import build_model
from her.arms.task.simulator import ArmSimulator
from her.formats import storage


def write_scene(simulator: ArmSimulator, path: Path) -> None:
    """Its keyframe is the start of one episode. Meshes and textures go in a folder beside it."""
    scene, folder = simulator.scene, f"{path.stem}-assets"
    built = build_model(scene.mjcf, scene.written)
    spec = built.spec
    for actuator in spec.actuators:  # the squeeze was limited in the compiled model
        own = scene.model.actuator(actuator.name)
        actuator.forcelimited, actuator.forcerange = bool(own.forcelimited[0]), own.forcerange
    for joint in spec.joints:  # and with it, what holds the fingers back
        own, before = scene.model.joint(joint.id), built.model.joint(joint.id)
        if (own.damping != before.damping).any() or (own.armature != before.armature).any():
            joint.damping *= own.damping[0] / (before.damping[0] or 1)
            joint.armature = own.armature[0]
    simulator.reset([0])
    data = simulator.copies[0].data
    spec.add_key(name="start", qpos=data.qpos, ctrl=data.ctrl, act=data.act)
    for body in filter(lambda body: body.mocap, spec.bodies):  # the model's own keyframe may have moved it
        body.pos, body.quat = scene.model.body(body.name).pos, scene.model.body(body.name).quat
    compiled(spec, path)
    text = spec.to_xml()
    for name, content in scene.mjcf.assets.items():
        if (own := f'file="{escape(name)}"') in text:
            text = text.replace(own, f"file={quoteattr(f'{folder}/{name}')}")
            storage.write_atomically(path.with_name(folder) / name, content)
    storage.write_atomically(path, text.encode())
