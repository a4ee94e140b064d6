"""The small arm on a simulated rig, and a scripted policy for it."""

import numpy as np
from small_arm import ARM, GRIP, edited, written

import her
from her.arms.rig import simulated
from her.arms.rig.workcell import Workcell
from her.policies.policy import Policy

PICK = edited(
    GRIP, "goal = [[0.18, -0.06, 0.015], [0.26, 0.06, 0.015]]", "goal = [[0.18, -0.06, 0.06], [0.26, 0.06, 0.09]]"
)


def cell_in(folder, text=PICK, model=ARM):
    return Workcell(her.make_env(written(folder, text, model)))


def truth_of(cell, seed=0):
    return simulated.true_rig(cell, simulated.drawn_from(cell, seed))


class Picker(Policy):
    """Goes over the cube, down, closes, and carries it to the goal."""

    def __init__(self, cell):
        origin = {"env": "scripted"} | cell.env.robot.description()
        vars(self).update(origin=origin, size=cell.env.action_space.shape[0], closed=0)

    def reset(self):
        self.closed = 0

    def act(self, observation):
        hand, cube, goal = (observation[key][:3] for key in ("observation", "achieved_goal", "desired_goal"))
        self.closed += bool(self.closed or np.linalg.norm(cube - hand) < 0.007)
        above = cube + np.array([0, 0, 0.04 * (np.linalg.norm((cube - hand)[:2]) > 0.008)])
        action = np.zeros(self.size)
        action[:3] = (12 * ((goal if self.closed > 8 else above) - hand)).clip(-0.6, 0.6)
        action[-1] = -1 if self.closed else 1
        return action
