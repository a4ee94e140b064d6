"""`--camera` on a task file."""

import numpy as np
import pytest
from helpers import ROOT, train

import her
from her.cli import main

JOBS = ROOT / "docs/examples/jobs"


@pytest.mark.parametrize("job", ["bin", "tee"])
def test_the_picture_shows_the_object_and_the_readings_do_not(job):
    env = her.make_env(JOBS / f"{job}.toml", camera=48, lag=0, dropout=0)
    arm, seen = env.unwrapped, []
    for change in (0, 1):
        env.reset(seed=0)
        place = arm.data.qpos[arm.scene.object_addresses[0] :]
        place[1], place[3:7] = -0.05 - 0.04 * change, [np.cos(0.3 * change), 0, 0, np.sin(0.3 * change)]
        seen.append(env.step(np.zeros(env.action_space.shape))[0])
    np.testing.assert_allclose(seen[0]["readings"], seen[1]["readings"], atol=1e-9)
    np.testing.assert_array_equal(seen[0]["readings"][:3], seen[0]["observation"][:3])
    red = [np.argwhere(one["image"][..., 0] > 2.0 * one["image"][..., 1] + 20).mean(0) for one in seen]
    assert np.linalg.norm(red[0] - red[1]) > 2


@pytest.mark.slow
def test_a_policy_trains_and_plays_through_it_but_is_kept_off_the_rig(tmp_path, capsys):
    settings = {"camera": 16, "steps": 12, "max_episode_steps": 6, "episodes_per_cycle": 2, "updates_per_cycle": 2}
    policy = train(str(JOBS / "bin.toml"), tmp_path, eval_episodes=1, **settings).policy
    assert set(policy.observation_spec.shapes) == {"readings", "image image", "desired_goal"}
    assert her.evaluate(tmp_path, episodes=1)["episodes"] == 1
    assert main(["run", str(tmp_path), "--robot=sim"]) == 2
    assert "sees through --camera" in capsys.readouterr().err
