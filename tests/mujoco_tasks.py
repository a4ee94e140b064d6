"""MuJoCo goal tasks as users write them, for the viewer. Each keeps its simulation and its goal in another way."""

import types

import gymnasium as gym
import mujoco
import numpy as np

SCENE = """<mujoco><option timestep="0.01"/><worldbody>
  <geom type="plane" size="1 1 1"/>
  <body name="target" mocap="true"/>
  <body name="upper" pos="-0.3 0 0.2"><joint name="shoulder" axis="0 0 1" damping="1"/>
    <geom type="capsule" fromto="0 0 0 0.15 0 0" size="0.015"/>
    <body name="lower" pos="0.15 0 0"><joint name="elbow" axis="0 0 1" damping="1"/>
      <geom type="capsule" fromto="0 0 0 0.15 0 0" size="0.015"/><site name="tip" pos="0.15 0 0"/></body></body>
  <body name="&lt;b&gt;brick" pos="0 0 0.02"><freejoint/><geom type="box" size="0.04 0.02 0.02" rgba="1 0 0 1"/></body>
</worldbody><actuator><motor joint="shoulder"/><motor joint="elbow"/></actuator></mujoco>"""


class Brick(gym.Env):
    """The goal is the brick's position, within 3 cm."""

    def __init__(self):
        model = mujoco.MjModel.from_xml_string(SCENE)
        self.sim = types.SimpleNamespace(model=model, state=mujoco.MjData(model))
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        seen = self.reset(seed=0)[0]
        self.observation_space = gym.spaces.Dict({k: gym.spaces.Box(-9, 9, v.shape, float) for k, v in seen.items()})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        data = self.sim.state
        mujoco.mj_resetData(data.model, data)
        x, y, yaw = self.np_random.uniform([0, -0.2, -1], [0.3, 0.2, 1])
        data.qpos = [*self.np_random.uniform(-1, 1, 2), x, y, 0.02, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        self.keep(self.draw(*self.np_random.uniform([0, -0.2, -1], [0.3, 0.2, 1])))
        return self.seen(), {}

    def step(self, action):
        self.sim.state.ctrl = action
        mujoco.mj_step(self.sim.model, self.sim.state, 5)
        seen = self.seen()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.03) - 1.0

    def seen(self):
        data = self.sim.state
        mujoco.mj_forward(data.model, data)
        achieved, desired = np.array(self.achieved(data)), np.array(self.desired())
        return {"observation": data.qpos.copy(), "achieved_goal": achieved, "desired_goal": desired}

    def achieved(self, data):
        return data.qpos[2:5]

    def draw(self, x, y, angle):
        return [x, y, 0.02]

    def keep(self, goal):
        self._wanted = np.array(goal)

    def desired(self):
        return self._wanted


class Pose(Brick):
    def achieved(self, data):
        return data.qpos[2:9]

    def draw(self, x, y, angle):
        return [x, y, 0.02, np.cos(angle / 2), 0, 0, np.sin(angle / 2)]


class Planar(Brick):
    def achieved(self, data):
        return [*data.qpos[2:4], 2 * np.arctan2(data.qpos[8], data.qpos[5])]

    def draw(self, x, y, angle):
        return [x, y, angle]


class Tip(Brick):
    """Its goals are measured from the arm's base, and kept in a mocap body."""

    def achieved(self, data):
        return data.site("tip").xpos - [-0.3, 0, 0]

    def draw(self, x, y, angle):
        return [x, y, 0.2]

    def keep(self, goal):
        self.sim.state.mocap_pos[0] = goal

    def desired(self):
        return self.sim.state.mocap_pos[0]


class Joints(Brick):
    def achieved(self, data):
        return data.qpos[:2]

    def draw(self, x, y, angle):
        return [angle, y]


class Hidden(Brick):
    """Its goal ends in a number that is no place, and is kept as text."""

    def achieved(self, data):
        return [*data.qpos[2:5], np.sin(5 * data.qpos[0]) * data.qpos[1]]

    def draw(self, x, y, angle):
        return [x, y, 0.02, angle]

    def keep(self, goal):
        self._text = " ".join(map(str, goal))

    def desired(self):
        return np.array(self._text.split(), float)


for kind in (Brick, Pose, Planar, Tip, Joints, Hidden):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=20)
