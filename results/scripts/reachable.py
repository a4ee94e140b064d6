"""Which of the final evaluation's HandReach goals that the shipped policy misses could be met at all.

python results/scripts/reachable.py

Poses keep to the joints' and tendons' ranges, and fingers may pass through each other. MuJoCo's limits give a little.
From the best pose, a local search looks for a steady action that meets the goal in the simulator, where they collide.
"""

import mujoco
import numpy as np
from scipy.optimize import LinearConstraint, least_squares, minimize

import her

env = her.make_env("HandReach-v3")
model = env.unwrapped.model
data = mujoco.MjData(model)
tips = [model.site(f"robot0:S_{finger}tip").id for finger in ("ff", "mf", "rf", "lf", "th")]


def tendon_lengths(pose: np.ndarray) -> np.ndarray:
    data.qpos = pose
    mujoco.mj_fwdPosition(model, data)
    return data.ten_length.copy()


def squared_miss(pose: np.ndarray, goal: np.ndarray) -> float:
    """In units of the success threshold."""
    data.qpos = pose
    mujoco.mj_kinematics(model, data)
    return np.square((data.site_xpos[tips].ravel() - goal) / env.unwrapped.distance_threshold).sum()


def miss_after(action: np.ndarray, seed: int) -> np.ndarray:
    """In the same units, once the fingers have settled."""
    env.reset(seed=seed)
    for _ in range(20):
        observation = env.step(action)[0]
    return (observation["achieved_goal"] - observation["desired_goal"]) / env.unwrapped.distance_threshold


def can_hold(pose: np.ndarray, seed: int) -> bool:
    low, high = model.actuator_ctrlrange.T
    action = (2 * (pose[model.actuator_trnid[:, 0]] - low) / (high - low) - 1).clip(-0.99, 0.99)
    found = least_squares(miss_after, action, bounds=(-1, 1), diff_step=0.02, max_nfev=30, args=(seed,))
    return np.linalg.norm(found.fun) < 1


# The tendons are fixed ones, so their lengths are linear in the pose.
tendons = LinearConstraint(
    1000 * np.array([tendon_lengths(unit) for unit in np.eye(model.nq)]).T, *1000 * model.tendon_range.T
)
rng = np.random.default_rng(0)
episodes = her.evaluate("HandReach-v3", episodes=200, seed=2026)["per_episode"]
misses = [episode["seed"] for episode in episodes if not episode["success"]]
posed = held = 0
for seed in misses:
    goal = env.reset(seed=seed)[0]["desired_goal"]
    starts = [env.unwrapped.data.qpos.copy(), *rng.uniform(*model.jnt_range.T, (4, model.nq))]
    fits = (minimize(squared_miss, start, goal, bounds=model.jnt_range, constraints=tendons) for start in starts)
    best = min(fits, key=lambda fit: fit.fun)
    if best.fun < 1:
        posed += 1
        held += can_hold(best.x, seed)
print(f"Of {len(misses)} misses in 200, a pose meets {posed}, and a steady action meets {held}.")
