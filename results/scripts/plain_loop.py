"""Runs a Push policy through her.Controller in a plain MuJoCo loop: python results/scripts/plain_loop.py RUN

The loop has 2 mm of noise, two steps of delay and an object of twice the mass. It takes only the model, the starts
and the goals from the task. It prints the success rate of 200 episodes.
"""

import collections
import copy
import sys

import mujoco
import numpy as np

import her

EPISODES, NOISE, DELAY, MASS = 200, 0.002, 2, 2

controller = her.Controller(sys.argv[1])
task = her.make_env(f"{sys.argv[1]}/task/task.toml", mass=1, friction=1, gain=1).unwrapped
(name,) = controller.objects
model = copy.copy(task.model)
data = mujoco.MjData(model)
model.body(name).mass *= MASS
model.body(name).inertia *= MASS
mujoco.mj_setConst(model, data)
rng = np.random.default_rng(2026)
successes = 0
for episode in range(EPISODES):
    goal = task.reset(seed=2026 + episode)[0]["desired_goal"]
    mujoco.mj_resetData(model, data)
    data.qpos, data.ctrl = task.data.qpos, task.data.ctrl
    mujoco.mj_kinematics(model, data)
    controller.reset()
    pending = collections.deque([{}] * DELAY)
    for _ in range(task.scene.task.horizon):
        joints = {joint: data.joint(joint).qpos[0] for joint in controller.joints}
        pose = (*rng.normal(data.body(name).xpos, NOISE), *data.body(name).xquat)
        pending.append(controller.act(joints, {name: pose}, {name: goal}))
        for actuator, target in pending.popleft().items():
            data.actuator(actuator).ctrl[0] = target
        mujoco.mj_step(model, data, round(controller.period / model.opt.timestep))
        mujoco.mj_kinematics(model, data)
    successes += np.linalg.norm(data.body(name).xpos - goal) < task.scene.task.tolerance
print(successes / EPISODES)
