"""`her.Controller` keeps its promise whatever it is given, and refuses nothing that a sound robot reads."""

import collections
import copy
import functools
import json
import shutil

import mujoco
import numpy as np
import pytest
from helpers import TESTS, train
from scipy.spatial.transform import Rotation

import her
from her.arms.model.kinematics import Chain
from her.arms.model.resting import can_rest, hull
from her.policies.policy import Policy

STORED = TESTS / "fixtures/runs-v3/task-file"
ARM = (TESTS / "fixtures/arm.xml").read_text()
ENDLESS = ARM.replace('range="-1.5 1.5"', 'limited="false"').replace('joint="pan"', 'joint="pan" inheritrange="0"')
BALL = ARM.replace("</worldbody>", '<body name="cube" pos="0.2 0 0.015"><freejoint/><geom type="sphere" size="0.015"/>')
BALL = BALL.replace("<equality>", "</body></worldbody><equality>")
REGION = "[[0.15, -0.08, 0.015], [0.26, 0.08, 0.015]]"
HEAD = 'model = "arm.xml"\neffector = "tip"\ntable = 0.0\n'
REACH = HEAD + "goal = [[0.15, -0.08, 0.05], [0.26, 0.08, 0.15]]\n"
CUBE = f'gripper = "jaw"\n[[object]]\nname = "cube"\nsize = 0.03\nstart = {REGION}\n'
PICK = HEAD + CUBE + f"goal = {REGION}\n"
STACK = HEAD + CUBE + f'on = "stand"\n[[object]]\nname = "stand"\nsize = 0.03\nstart = {REGION}\n'
TASKS = {
    "reach": (REACH, ENDLESS),
    "pick": (PICK, ARM),
    "joints": ('control = "joints"\n' + PICK, ENDLESS),
    "stack": (STACK, ARM),
    "ball": (PICK.replace("size = 0.03\n", ""), BALL),
    "narrow": ("opening = 0.3\n" + PICK, ARM),
}
JOINTS = {"pan": 0.0, "lift": -1.1, "elbow": 1.5, "wrist": 1.1, "left": 0.01}
OBJECTS = {"cube": (0.2, 0.05, 0.015, 1, 0, 0, 0), "stand": (0.2, -0.05, 0.015, 1, 0, 0, 0)}
GOAL = (0.22, 0.0, 0.015)
STEP, NEAR, GIVE = 0.1, 0.6, 0.005  # as the guide states them, for the default speeds


class Wild(Policy):
    """Holds each action at full tilt for a while. Its actions depend on all that it has seen since its reset."""

    def __init__(self, origin, size, seed):
        vars(self).update(origin=origin, size=size, seed=seed, seen={})

    def reset(self):
        self.seen.update(steps=0, total=0)

    def act(self, observation):
        steps, total = self.seen["steps"] + 1, self.seen["total"] + observation["observation"].sum()
        self.seen.update(observation, steps=steps, total=total)
        actions = np.random.default_rng([self.seed, steps // 12]).uniform(-2, 2, self.size)
        return actions + 0.1 * np.sin(total)


@pytest.fixture(scope="module")
def env_for(tmp_path_factory):
    @functools.cache
    def make(task):
        folder = tmp_path_factory.mktemp(task)
        for name, text in zip(("task.toml", "arm.xml"), TASKS[task], strict=True):
            (folder / name).write_text(text)
        return her.make_env(folder / "task.toml").unwrapped

    return make


def controller(env, seed=0):
    origin = json.loads(json.dumps(env.robot.description()))
    return her.Controller(Wild(origin, env.action_space.shape[0], seed))


def call(robot, joints=None, objects=None, goals=None):
    """A sound call, but for what is given."""
    sound = {"tip": (0.2, 0, 0.1)} if not robot.objects else {"cube": GOAL} if len(robot.objects) == 1 else {}
    return robot.act(JOINTS | (joints or {}), OBJECTS | (objects or {}), sound if goals is None else goals)


def posed(rotation, place=OBJECTS["cube"][:3], scalar_first=True):
    return {"cube": (*place, *rotation.as_quat(scalar_first=scalar_first))}


def matrix(rotation, place=OBJECTS["cube"][:3]):
    return np.block([[rotation.as_matrix(), np.array(place)[:, None]], [np.eye(4)[3:]]])


def turn(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True)


class Promise:
    """Checks one controller's targets, with nothing but the layout that its policy carries."""

    def __init__(self, robot):
        self.arm = arm = robot.policy.origin["arm"]
        self.chain = Chain(arm["chain"], arm["limits"])
        self.last = self.jaw = None

    def outside(self, joints):
        point = self.chain.positions(joints[None])[0]
        return np.abs(point - point.clip(*self.arm["workspace"]))

    def check(self, joints, targets):
        arm, chain = self.arm, self.chain
        measured = np.array([joints[name] for name in arm["joints"]])
        new = np.array([targets[name] for name in arm["actuators"]])
        if self.last is None:
            self.last, self.jaw = measured.clip(chain.low, chain.high), joints["left"]
            assert np.abs(new - measured).max() <= 2 * STEP + 1e-9
        assert ((chain.low <= new) & (new <= chain.high)).all()
        assert np.abs(new - self.last).max() <= STEP + 1e-9
        assert np.abs(new - measured).max() <= NEAR + 1e-9
        assert np.abs(np.diff(chain.positions(np.array([self.last, new])), axis=0)).max() <= 1.021 * 0.4 * 0.05
        assert (self.outside(new) <= np.maximum(self.outside(self.last), GIVE) + 1e-9).all()
        if arm["gripper"]:
            assert 0 <= targets["jaw"] <= 0.035
            assert abs(targets["jaw"] - self.jaw) <= 0.035 * (1 / 3 + 1 / 4) + 1e-3
        self.last, self.jaw = new, targets["jaw"] if arm["gripper"] else None
        return new


def spoilt(rng, joints, objects, goals):
    """A call with one fault, and whether that must be refused. The others may pass, if the promise holds."""
    name, goal = str(rng.choice(list(joints)[:4])), next(iter(goals), "cube")
    tilt = turn("x", rng.uniform(20, 70))
    faults = [
        (False, {name: joints[name] + rng.uniform(-1.5, 1.5)}, {}, {}),
        (False, {"pan": joints["pan"] % (2 * np.pi)}, {}, {}),
        (False, {}, posed(Rotation.random(rng=rng), rng.uniform(-0.5, 0.5, 3)), {}),
        (False, {}, {"cube": matrix(tilt)}, {}),
        (False, {}, posed(turn("z", 40), scalar_first=False), {}),
        (True, {"elbow": rng.choice([-0.2, 2.8, 3.8, 86])}, {}, {}),
        (True, {name: rng.choice([np.nan, np.inf, 1e300])}, {}, {}),
        (True, {}, {}, {goal: rng.choice([[3, 0, 0.02], [0.2, 0, -0.1], [200, 0, 15]])}),
        (True, {}, {}, {goal + "s": GOAL}),
    ]
    if objects:
        faults += [
            (True, {"left": rng.choice([-0.035, 0.07, 57, 1e6])}, {}, {}),
            (True, {}, {"cube": (0.2, 0, 0.015, *rng.choice([0, 2]) * tilt.as_quat())}, {}),
            (True, {}, {"cube": matrix(tilt).T}, {}),
        ]
    refused, *changes = faults[rng.integers(len(faults))]
    return refused, [sound | change for sound, change in zip((joints, objects, goals), changes, strict=True)]


@pytest.mark.parametrize("task", ["reach", "pick", "joints", "stack"])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))])
def test_any_sequence_of_calls_keeps_the_promise_and_a_refused_call_changes_nothing(task, seed, env_for):
    rng = np.random.default_rng(seed)
    robot, twin = (controller(env_for(task), seed) for _ in range(2))  # the twin is spared the refused calls
    promise, counts = Promise(robot), collections.Counter()
    chain, names = promise.chain, promise.arm["joints"]
    ready = angles = np.array(promise.arm["ready"])
    objects = {name: OBJECTS[name] for name in robot.objects}
    goals = {"reach": {"tip": (0.2, 0, 0.1)}, "stack": {}}.get(task, {"cube": GOAL})
    following, jaw, refusals = np.ones(4), 0.02, 0
    for _ in range(400):
        event = rng.random()
        if event < 0.02:  # the arm is moved by hand, and half of the time reset() is forgotten
            angles = (ready + rng.uniform(-1, 1, 4) * rng.choice([0.2, 1.5])).clip(chain.low - 0.05, chain.high + 0.05)
        if event < 0.01 or refusals > 3:
            robot.reset(), twin.reset()
            promise.last, angles = None, ready if refusals > 6 else angles
        if event > 0.95:  # each servo is quick, lags or is blocked
            following = rng.choice([1, 1, 0.3, 0], 4)
        joints = dict(zip(names, angles + rng.normal(0, 0.003, 4), strict=True)) | {"left": jaw}
        must_refuse, arguments = spoilt(rng, joints, objects, goals) if rng.random() < 0.2 else (False, None)
        arguments = arguments or (joints, objects, goals)
        try:
            targets = robot.act(*arguments)
        except her.InputError:
            counts["refused"] += 1
            refusals += 1
            continue
        assert not must_refuse, arguments
        assert targets == twin.act(*arguments)
        angles = angles + following * (promise.check(arguments[0], targets) - angles)
        jaw, refusals = targets.get("jaw", jaw), 0
        counts["accepted"] += 1
    assert counts["accepted"] > 200 and counts["refused"] > 20


@pytest.mark.parametrize("task", ["pick", "joints", "stack"])
def test_a_noisy_late_arm_that_hits_the_table_and_the_objects_is_never_refused(task, env_for):
    env, rng = env_for(task), np.random.default_rng(0)
    for seed in range(5):
        env.reset(seed=seed)
        robot, data = controller(env, seed), env.data
        promise, pending = Promise(robot), collections.deque([{}] * seed)
        for _ in range(80):
            joints = {name: rng.normal(data.joint(name).qpos[0], 0.001 if name == "left" else 0.01) for name in JOINTS}
            objects = {name: rng.normal(data.joint(name).qpos, [0.003] * 3 + [0.01] * 4) for name in robot.objects}
            pending.append(call(robot, joints, objects))
            promise.check(joints, pending[-1])
            for name, target in pending.popleft().items():
                data.actuator(name).ctrl = target
            mujoco.mj_step(env.model, data, round(robot.period / env.model.opt.timestep))


@pytest.mark.parametrize("task", ["pick", "joints"])
def test_an_arm_that_starts_outside_the_workspace_is_brought_in(task, env_for):
    for seed, start in enumerate([(0, -1.6, 0.3, 0), (1.4, -1, 1.2, 0.5), (-1.2, -1.7, 2.6, 2), (0.3, 0, 0.05, 0)]):
        robot = controller(env_for(task), seed)
        promise, angles = Promise(robot), np.array(start, float)
        gaps = [np.linalg.norm(promise.outside(angles))]
        while gaps[-1] > 2 * GIVE and len(gaps) < 80:
            joints = JOINTS | dict(zip(robot.joints, angles, strict=False))
            angles = promise.check(joints, call(robot, joints))
            gaps.append(np.linalg.norm(promise.outside(angles)))
        assert gaps[0] > 0.05 and gaps[-1] <= 2 * GIVE and (np.diff(gaps) < 0).all()


def test_a_blocked_joint_is_not_pushed_harder_and_may_catch_up_at_once(env_for):
    robot = controller(env_for("joints"))
    promise = Promise(robot)
    targets = np.array([promise.check(JOINTS, call(robot)) for _ in range(60)])
    gaps = np.abs(targets - list(JOINTS.values())[:4]).max(1)
    assert gaps.max() == pytest.approx(5 * STEP) and gaps[-1] > 4 * STEP
    freed = JOINTS | dict(zip(robot.joints, targets[-1], strict=False))
    promise.check(freed, call(robot, freed))


@pytest.mark.parametrize("moved", [{"pan": 1.08}, {"pan": -0.45}, {"lift": -0.6}])
def test_a_forgotten_reset_or_a_misread_joint_is_refused_until_the_reset(moved, env_for):
    robot = controller(env_for("pick"))
    call(robot)
    for _ in range(2):
        with pytest.raises(her.InputError, match=r"cannot follow.*call reset\(\)"):
            call(robot, moved)
    robot.reset()
    assert call(robot, moved) == call(controller(env_for("pick")), moved)


def test_objects_that_are_set_up_anew_start_the_policy_afresh_but_not_the_targets(env_for):
    robot = controller(env_for("stack"))
    promise = Promise(robot)
    for _ in range(5):
        promise.check(JOINTS, call(robot))
    promise.check(JOINTS, call(robot, objects={"stand": (0.25, 0.08, 0.015, 1, 0, 0, 0)}))
    seen = robot.policy.seen
    assert seen["steps"] == 1
    np.testing.assert_allclose(seen["desired_goal"], [0.25, 0.08, 0.045, 0.25, 0.08, 0.015])
    assert not seen["observation"][9:18].any()  # nothing seems to have moved


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("reach", {"joints": {"pan": -0.05 % (2 * np.pi)}}, "pan reads 6.23.*give this one as -0.05"),
        ("pick", {"joints": {"elbow": 3.8}}, "elbow reads 3.8, outside its range of 0 to 2.6"),
        ("pick", {"joints": {"lift": -0.1, "elbow": 1.2, "wrist": 0.4}}, "0.119 m under the table"),
        ("reach", {"joints": {"lift": -0.1, "elbow": 1.2, "wrist": 0.4}}, "0.119 m under the table"),
        ("pick", {"joints": {"left": 57}}, "left reads 57, outside its range of .* to 0.035"),
        ("pick", {"joints": {"left": 0.07}}, "left reads 0.07"),
        ("pick", {"joints": {"pan": 10**400}}, "one finite number"),
        ("pick", {"goals": {"cube": (3, 0, 0.015)}}, "outside the workspace"),
        ("pick", {"goals": {"cube": (0.2, 0, -0.005)}}, "outside the workspace"),
        ("stack", {"goals": {"satnd": GOAL}}, "'satnd', which is not in the task. Did you mean stand"),
        ("stack", {"goals": GOAL}, "goals must say whose they are"),
        ("pick", {"objects": posed(turn("z", 35), scalar_first=False)}, "cube .* cannot rest in.*w first"),
        ("pick", {"objects": posed(turn("y", 45))}, "cannot rest in"),
        ("pick", {"objects": {"cube": matrix(turn("y", 25))}}, "cannot rest in"),
        ("pick", {"objects": {"cube": matrix(turn("z", 30)).T}}, "transpose"),
        ("pick", {"objects": {"cube": matrix(turn("z", 30)).ravel()}}, "four rows"),
        ("pick", {"objects": {"cube": np.diag([1, 1, -1, 1])}}, "no scale or mirror"),
    ],
)
def test_a_first_call_that_cannot_be_true_is_refused_with_its_cause(task, change, message, env_for):
    robot = controller(env_for(task))
    with pytest.raises(her.InputError, match=message):
        call(robot, **change)
    assert call(robot) == call(controller(env_for(task)))


@pytest.mark.parametrize(
    ("task", "change"),
    [
        ("pick", {"joints": {"wrist": 2.08, "left": -0.002}}),
        ("narrow", {"joints": {"left": 0.035}}),
        ("pick", {"objects": posed(turn("z", 0), (0.9, 0.4, -0.75))}),  # it has fallen to the floor
        ("pick", {"objects": posed(turn("xz", [90, 35]))}),
        ("pick", {"objects": posed(turn("xz", [8, 180]))}),
        ("pick", {"objects": posed(turn("y", 45), (0.24, 0, 0.1))}),  # it is in the gripper
        ("ball", {"objects": posed(turn("z", 35), scalar_first=False)}),
        ("pick", {"goals": {"cube": (0.3, 0.12, 0)}}),
        ("stack", {"goals": {"stand": GOAL}}),
    ],
)
def test_an_unusual_but_possible_call_is_taken(task, change, env_for):
    robot = controller(env_for(task))
    assert [list(call(robot, **change)) for _ in range(15)] == [robot.actuators] * 15


def test_a_quaternion_with_w_last_is_refused_once_the_object_has_turned(env_for):
    robot = controller(env_for("pick"))
    call(robot, objects=posed(turn("z", 0), scalar_first=False))  # the same as half a turn, which is possible
    with pytest.raises(her.InputError, match="w first"):
        for _ in range(12):
            call(robot, objects=posed(turn("z", 30), scalar_first=False))
    assert robot.policy.seen["steps"] > 5  # it might have been tipping over
    for _ in range(15):  # one that leans on something is taken
        call(robot, objects=posed(turn("y", 30)))


@pytest.mark.parametrize(
    ("geom", "resting", "falling"),
    [
        ('type="box" size=".02 .02 .02"', [0, 10, 90, 180], [16, 45, 70]),
        ('type="box" size=".02 .02 .02" euler="30 0 0"', [-30, 60], [0]),
        ('type="cylinder" size=".03 .04"', [0, 90, 180], [25, 60]),
        ('type="capsule" size=".01 .04"', [90], [0, 45]),
        ('type="sphere" size=".02"', [0, 33, 120], []),
        ('type="mesh" mesh="wedge"', [0, 90, -135], [45, 180]),
    ],
)
def test_the_tilts_that_a_shape_rests_in(geom, resting, falling):
    wedge = " ".join(f"{x} {y} {z}" for x in (0, 0.1) for y, z in ((0, 0), (0.1, 0), (0, 0.1)))
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><asset><mesh name="wedge" vertex="{wedge}"/></asset><worldbody>'
        f'<body name="thing" pos="1 2 3" euler="10 20 30"><freejoint/><geom {geom}/></body></worldbody></mujoco>'
    )
    quats = {tilt: turn("xz", [tilt, 50]).as_quat(scalar_first=True) for tilt in resting + falling}
    assert [tilt for tilt, quat in quats.items() if can_rest(hull(model, "thing"), quat)] == resting


def test_a_matrix_gives_the_targets_of_its_quaternion():
    rotation = turn("xz", [90, 130])
    targets = call(her.Controller(STORED), objects={"cube": matrix(rotation).round(4).tolist()})
    assert targets == pytest.approx(call(her.Controller(STORED), objects=posed(rotation)), abs=1e-4)
    assert targets != pytest.approx(call(her.Controller(STORED), objects=posed(rotation.inv())), abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"joints": {"left": 57}},
        {"joints": {"lift": -0.1, "elbow": 1.2, "wrist": 0.4}},
        {"goals": {"cube": (0.2, 0, -0.05)}},
        {"objects": posed(turn("z", 35), scalar_first=False)},
    ],
)
def test_a_policy_that_knows_neither_its_table_nor_its_shapes_still_refuses(change):
    with pytest.raises(her.InputError):
        call(her.Controller(STORED), **change)


def test_a_stored_policy_gives_the_targets_of_its_training_through_whole_episodes():
    env = her.make_env(STORED / "task/task.toml", delay=0, noise=0).unwrapped
    policy = her.load_policy(STORED)
    robot = her.Controller(policy)  # which must not share the policy's memory
    for seed in (1, 2):
        seen = env.reset(seed=seed)[0]
        policy.reset(), robot.reset()
        for _ in range(50):
            joints = {name: env.data.joint(name).qpos[0] for name in robot.joints}
            targets = robot.act(joints, {"cube": env.data.joint("cube").qpos}, {"cube": env.goal})
            seen = env.step(policy.act(seen))[0]
            assert targets == pytest.approx({name: env.data.actuator(name).ctrl[0] for name in targets}, abs=1e-6)


@pytest.mark.parametrize("fault", [np.nan, KeyboardInterrupt])
def test_a_policy_that_fails_keeps_the_memory_that_it_had(fault, monkeypatch):
    robot, twin = her.Controller(STORED), her.Controller(STORED)
    assert call(robot) == call(twin)
    act = type(robot.policy).act

    def failing(policy, observation):
        actions = act(policy, observation)
        if fault is KeyboardInterrupt:
            raise fault
        return actions * fault

    with monkeypatch.context() as patch, pytest.raises((her.InputError, KeyboardInterrupt)):
        patch.setattr(type(robot.policy), "act", failing)
        call(robot, {"pan": 0.05})
    assert [call(robot) for _ in range(3)] == [call(twin) for _ in range(3)]


def test_the_period_of_a_run_is_that_of_its_simulation_its_policy_and_its_controller(tmp_path):
    task = str(STORED / "task/task.toml")
    short = {"steps": 50, "episodes_per_cycle": 1, "eval_episodes": 1, "probe": False}
    out = train(task, tmp_path / "run", **short, period=0.1).out
    robot = her.Controller(out)
    assert (robot.period, robot.policy.period, her.load_policy(out).period) == (0.1, 0.1, 0.1)
    assert her.Controller(her.train(her.Config(resume=out, steps=100))).period == 0.1
    with pytest.raises(her.InputError, match=r"every 0\.1 s"):
        her.train(her.Config(resume=out, steps=150, period=0.2))
    with pytest.raises(her.InputError, match=r"every 0\.2 s"):
        train(task, tmp_path / "both", **short, period=0.1, env_kwargs={"period": 0.2})


def test_a_stored_run_whose_period_was_only_a_label_goes_on_at_that_of_its_simulation(tmp_path):
    policy = copy.deepcopy(her.load_policy(STORED))
    policy.origin["period"] = 0.1
    robot = her.Controller(policy)
    assert (robot.period, robot.policy.paced().period) == (0.05, 0.05)
    config = shutil.copytree(STORED, tmp_path / "run") / "config.toml"
    config.write_text(config.read_text().replace('period = "auto"', "period = 0.1"))
    assert her.train(her.Config(resume=config.parent, steps=150)).policy.period == 0.05


@pytest.mark.parametrize(
    "start", [(0, -1.6, 0.3, 0), (1.4, -1, 1.2, 0.5), (-1.2, -1.7, 2.6, 2), (0.3, -0.35, 1.0, 0.3)]
)
def test_home_is_reached_slowly_and_without_sinking_towards_the_table(start, env_for):
    robot = controller(env_for("pick"))
    chain, joints, path = Promise(robot).chain, dict(zip(JOINTS, (*start, 0), strict=True)), [start]
    while not robot.at_home and len(path) < 300:
        targets = robot.home(joints)
        joints = dict(zip(JOINTS, targets.values(), strict=True))
        path.append(list(targets.values())[:4])
    heights = chain.positions(np.array(path, float))[:, 2]
    assert path[-1] == pytest.approx(robot.policy.origin["arm"]["ready"]) and joints["left"] > 0.028
    assert np.abs(np.diff(path, axis=0)).max() <= 0.3 * STEP + 1e-9 and heights.min() > min(heights[0], 0.03) - 1e-3
    call(robot, joints)
    assert not robot.at_home
