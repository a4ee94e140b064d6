"""A task file that cannot be played is refused at once, with its cause, and one that is accepted can be played."""

import tracemalloc

import numpy as np
import pytest
from small_arm import ARM, GRIP, PUSH, edited, written

import her
from her.cli import main

GOAL = "goal = [[0.18, -0.06, 0.015], [0.26, 0.06, 0.015]]"
SLAB = '<worldbody><geom type="box" size="0.06 0.08 0.05" pos="0.22 0 -0.05"/>'


def crowd(count, side):
    region = f"[[0.17, {-side / 2}, 0.015], [{0.17 + side}, {side / 2}, 0.015]]"
    one = f'[[object]]\nname = "cube NUMBER"\nsize = 0.03\nstart = {region}\ngoal = {region}\n'
    return PUSH.partition("[[object]]")[0] + "".join(one.replace("NUMBER", str(n)) for n in range(count))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tip"', '""', 'no site or body named ""'),
        ('"cube"', '""', "object.name = '' cannot be used"),
        ('"arm.xml"', '"arm\\u0000.xml"', "model = .* cannot be used"),
        ('timestep="0.005"', 'timestep="0"', "timestep of arm.xml is 0 s"),
        ('timestep="0.005"', 'timestep="-1"', "timestep of arm.xml is -1 s"),
        ('timestep="0.005"', 'timestep="1e-9"', "neither may be under 1e-05 s"),
        ("table =", "period = 1e-9\ntable =", "neither may be under 1e-05 s"),
        ("table =", "horizon = 100000\ntable =", "horizon is 100,000 actions, and the limit is 10,000"),
        ("table =", "horizon = 5000\nperiod = 10\ntable =", "an episode 10,000,000"),
        ("table =", "joint_speed = 120\ntable =", "120 degrees are 2.1"),
        (GOAL, f"{GOAL}\n[randomise]\ndelay = 60", "not in milliseconds"),
        (GOAL, GOAL.replace("0.015", "0.04"), "off the table.*rests at a height of 0.015 m"),
        (GOAL, GOAL.replace("0.015", "-0.01"), "off the table.*rests at a height of 0.015 m"),
        ("<option", '<size memory="12K"/><option', "memory"),
    ],
)
def test_a_value_that_cannot_work_is_named(old, new, message, tmp_path):
    text, model = (edited(PUSH, old, new), ARM) if old in PUSH else (PUSH, edited(ARM, old, new))
    with pytest.raises(her.InputError, match=message):
        her.make_env(written(tmp_path, text, model), tolerance=0.02)


@pytest.mark.parametrize(("new", "message"), [('timestep="0"/>', "timestep"), ('/><size memory="12K"/>', "memory")])
def test_her_new_names_a_model_that_cannot_be_simulated(new, message, tmp_path, capsys):
    written(tmp_path, model=edited(ARM, 'timestep="0.005"/>', new))
    assert main(["new", "push", "--model", str(tmp_path / "arm.xml"), "--out", str(tmp_path / "new.toml")]) == 2
    assert message in capsys.readouterr().err


def test_the_horizon_s_limit_holds_for_a_setting_too(tmp_path):
    with pytest.raises(her.InputError, match="the limit is 10,000"):
        her.train(her.Config(env=written(tmp_path), max_episode_steps=10_001, out=tmp_path / "run", steps=1))


def test_a_push_goal_may_pass_the_table_s_edge_by_the_tolerance_and_no_more(tmp_path):
    def make(side):
        text = edited(PUSH, "table = 0.0", "", GOAL, GOAL.replace("0.26, 0.06", f"0.26, {side}"))
        return her.make_env(written(tmp_path, text, edited(ARM, "<worldbody>", SLAB)))

    make(0.1)
    with pytest.raises(her.InputError, match=r"off the table.*y = 0\.100, it falls"):
        make(0.13)


def test_crowded_objects_are_refused_or_else_always_placed(tmp_path):
    env = her.make_env(written(tmp_path, crowd(7, 0.15)))
    for seed in range(10):  # about one draw in a hundred will do
        goals = env.reset(seed=seed)[0]["desired_goal"].reshape(7, 3)
        assert np.sort(np.linalg.norm(goals[:, None] - goals, axis=2))[:, 1].min() > 0.03
    with pytest.raises(her.InputError, match="objects start inside each other"):
        her.make_env(written(tmp_path, crowd(7, 0.1)))


def test_a_hand_of_many_geoms_is_measured_in_little_memory(tmp_path):
    studs = '<geom type="sphere" size="0.001" pos="0.02 0 0"/>' * 300
    scene = her.make_env(written(tmp_path, GRIP, edited(ARM, "<site", f"{studs}<site"))).unwrapped.scene
    tracemalloc.start()
    try:
        jaws = scene.anatomy.jaws("jaw", scene.start)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert jaws.targets == (0, 0.035)
    assert peak < 100e6  # all the offsets between its corners would take 140 MB
