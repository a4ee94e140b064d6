"""Runs a trained task file's policy on an arm. Replace SimulatedArm by a class that talks to yours.

python robot_loop.py runs/push
"""

import itertools
import sys
import time

import mujoco

import her


class SimulatedArm:
    """Stands in for the hardware, with the model of the run."""

    def __init__(self, run, seed=0):
        env = her.make_env(f"{run}/task/task.toml").unwrapped
        self.goal = env.reset(seed=seed)[0]["desired_goal"][:3]
        self.model, self.data = env.model, env.data

    def read_joints(self, names):
        return {name: self.data.joint(name).qpos[0] for name in names}

    def track(self, names):
        """Each pose is (x, y, z, qw, qx, qy, qz), with w first, or a 4x4 matrix."""
        return {name: (*self.data.body(name).xpos, *self.data.body(name).xquat) for name in names}

    def send(self, targets):
        for name, target in targets.items():
            self.data.actuator(name).ctrl[0] = target

    def wait(self, seconds):
        mujoco.mj_step(self.model, self.data, round(seconds / self.model.opt.timestep))
        mujoco.mj_kinematics(self.model, self.data)


def run_episode(controller, arm, goal, steps=150, sleep=time.sleep):
    (name,) = controller.objects
    controller.reset()
    for _ in itertools.islice(controller.policy.paced(sleep=sleep), steps):
        joints, objects = arm.read_joints(controller.joints), arm.track(controller.objects)
        # A reading that cannot be true raises her.InputError. That ends the loop, and the arm holds its last targets.
        arm.send(controller.act(joints=joints, objects=objects, goals={name: goal}))
        arm.wait(controller.period)  # a real arm moves by itself, so leave this out
        if controller.done:
            break
    return arm.track([name])[name][:3]


if __name__ == "__main__":
    arm = SimulatedArm(sys.argv[1])
    print("goal", arm.goal, "reached", run_episode(her.Controller(sys.argv[1]), arm, arm.goal))
