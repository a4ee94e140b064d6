import numpy as np
import pytest
import torch
from helpers import agent_for
from hypothesis import given
from hypothesis import strategies as st

from her.agents.hindsight.aid import Setup
from her.aids.goal_noise import NoisyGoals
from her.aids.moved import Moved
from her.goals.point import Point
from her.replay import chunks
from her.replay.chunks import unpack
from her.replay.hindsight import Hindsight
from her.replay.rows import Columns, Packed
from her.replay.store import ReplayBuffer
from her.replay.view import STRATEGIES, Replay

COLUMNS = Columns(observation=3, goal=2, action=1)


def episode(number, length):
    """Each row says where it is: observation (episode, t, T), achieved (episode, t), desired (episode, -1)."""
    rows = [[number, t, length, number, t, number, -1, t, -7, 0] for t in range(length + 1)]
    return Packed(np.array(rows, np.float32), [f"{number}.{t}" for t in range(length)] if number % 3 else [])


def filled(lengths, capacity=40, horizon=8):
    store = ReplayBuffer(COLUMNS, capacity, horizon, torch.device("cpu"))
    store.add([episode(number, length) for number, length in enumerate(lengths)])
    return store


class Exact:
    reads_info = False

    def __call__(self, achieved, goal, infos):
        return (achieved == goal).all(1).float(), None


def sample(store, strategy, k=1e12, real_goal_share=0.0, count=3000, noise=0.0):
    goals = NoisyGoals(STRATEGIES[strategy], noise) if noise else STRATEGIES[strategy]
    hindsight, rng = Hindsight(Exact(), goals, k, real_goal_share), np.random.default_rng(0)
    return hindsight.relabel(store, store.draw(count, rng), rng)


lengths = st.lists(st.integers(1, 8), min_size=1, max_size=40)


@given(lengths)
def test_the_store_keeps_the_newest_episodes_that_fit_and_draws_all_their_steps(lengths):
    kept, rows = [], 0
    for number, length in reversed(list(enumerate(lengths))):
        rows += length + 1
        kept += [(number, t) for t in range(length)] if rows <= 45 else []
    store = filled(lengths)
    steps = sample(store, "none")
    assert store.steps == len(kept)
    assert set(map(tuple, steps.now[:, :2].int().tolist())) == set(kept)
    assert (steps.after[:, :2] == steps.now[:, :2] + torch.tensor([0, 1])).all()


@given(lengths, st.sampled_from(["future", "final", "episode"]))
def test_goals_come_from_the_right_rows_of_the_same_episode(lengths, strategy):
    steps = sample(filled(lengths), strategy, count=8000)
    number, t, length = steps.now[:, COLUMNS.observation].T
    goal_number, goal_t = steps.now[:, COLUMNS.desired].T
    first = {"future": t + 1, "final": length, "episode": torch.ones_like(t)}[strategy]
    assert (goal_number == number).all()
    drawn = set(zip(number.tolist(), t.tolist(), goal_t.tolist(), strict=True))
    spans = set(zip(number.tolist(), t.tolist(), first.int().tolist(), length.int().tolist(), strict=True))
    assert drawn == {(n, t, goal) for n, t, low, high in spans for goal in range(low, high + 1)}
    assert (steps.after[:, COLUMNS.desired] == steps.now[:, COLUMNS.desired]).all()
    assert (steps.reward == (goal_t == t + 1)).all()  # scored on where the step arrived


def test_shares_of_hindsight_borrowed_and_original_goals():
    steps = sample(filled([8] * 500, capacity=4000), "future", k=4, real_goal_share=0.25, count=40_000)
    goal_number, goal_t = steps.now[:, COLUMNS.desired].T
    in_hindsight, own = goal_t >= 0, goal_number == steps.now[:, 0]
    shares = [mask.float().mean().item() for mask in (in_hindsight, ~own, own & ~in_hindsight)]
    assert shares == pytest.approx([0.6, 0.25, 0.15], abs=0.01)
    assert (steps.reward == -7).float().mean().item() == pytest.approx(0.15, abs=0.01)


def test_noise_moves_hindsight_goals_alone_and_they_are_scored_where_they_land():
    store = filled([8] * 4)
    plain, noisy = (sample(store, "future", 4, 0.25, 40_000, noise) for noise in (0, 0.3))
    moves = noisy.now[:, COLUMNS.desired] - plain.now[:, COLUMNS.desired]
    in_hindsight = plain.now[:, COLUMNS.desired][:, 1] >= 0
    assert (noisy.now[~in_hindsight, COLUMNS.desired] % 1 == 0).all()
    assert moves[in_hindsight].square().mean().item() == pytest.approx(0.3**2 / 3, rel=0.03)  # a uniform scale
    assert (noisy.after[:, COLUMNS.desired] == noisy.now[:, COLUMNS.desired]).all()
    assert plain.reward[in_hindsight].mean() > 0.3
    assert noisy.reward[in_hindsight].mean() < 0.001


@pytest.mark.parametrize(
    ("redraws", "shares"),
    # A lift wins any draw that it is in, and rest only if both draws are rest. A fraction mixes the two cases.
    [(0, [0.1, 0.4, 0.5]), (1, [1 - 0.9**2, 0.9**2 - 0.5**2, 0.5**2]), (0.5, [0.145, 0.48, 0.375])],
)
def test_the_sampler_favours_movement_and_a_rare_direction_most(redraws, shares):
    setup = Setup(Moved.Settings(moved_redraws=redraws), None, None, None, Point(3, ignored=[2]), None, ())
    sampler = Moved(setup).wrap_sampler(None)
    columns = Columns(observation=1, goal=3, action=1)
    store = ReplayBuffer(columns, 50, 5, torch.device("cpu"))
    # A small lift, long pushes, and jitter beside a large move in an entry that the reward ignores.
    for move in [[0, 0.04, 0], *[[0.3, 0, 0]] * 4, *[[0.02, 0.02, 9]] * 5]:
        rows = np.zeros((6, columns.width), np.float32)
        rows[2:4, columns.achieved] = move
        store.add([Packed(rows, [])])
    drawn = sampler(Replay(store), 40_000, np.random.default_rng(0))
    assert np.histogram(drawn, [0, 5, 25, 50])[0] / 40_000 == pytest.approx(shares, abs=0.01)


def test_none_keeps_every_goal_and_reward_and_sampling_changes_nothing_stored():
    store = filled([8] * 4)
    sample(store, "future")
    steps = sample(store, "none", real_goal_share=0.5)
    assert (steps.now[:, COLUMNS.desired] == torch.stack([steps.now[:, 0], -torch.ones(3000)], 1)).all()
    assert (steps.reward == -7).all()


@given(lengths)
def test_chunks_are_bounded_and_rebuild_a_store_that_samples_alike(lengths):
    store, rebuilt, rng = filled(lengths), filled([]), np.random.default_rng
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_BYTES", 400)
        for chunk in chunks.chunks(store):
            assert chunk["rows"].nbytes <= 400 + 9 * 40
            rebuilt.add(unpack(chunk))
    assert torch.equal(sample(store, "future").now, sample(rebuilt, "future").now)
    rows = rebuilt.draw(50, rng(1)).row
    expected = [f"{n:.0f}.{t:.0f}" if n % 3 else "" for n, t in rebuilt.read(rows)[:, :2].tolist()]
    assert rebuilt.infos(rows) == store.infos(store.draw(50, rng(1)).row) == expected


def test_without_hindsight_the_policy_still_sees_its_goal():
    agent = agent_for("toys:Point-v0", relabel="none")
    agent.cycle()
    here = {"observation": np.zeros(2), "achieved_goal": np.zeros(2)}
    left, right = (agent.policy.act(here | {"desired_goal": np.array([x, 0])}) for x in (-0.5, 0.5))
    assert not np.allclose(left, right)


def test_the_policy_acts_as_the_learners_actor_does_on_a_batch():
    agent = agent_for("FetchPush-v4", effector="0..", reach_share=0.25, real_goal_share=0, relabel="none", mirror=False)
    agent.cycle()
    layout, columns = agent.parts.layout, agent.columns
    batch = agent.batches.sample(1, np.random.default_rng(0))[0]
    rows = agent.batches.store.read(agent.batches.store.draw(48, np.random.default_rng(0)).row).numpy()
    spans = {"observation": columns.observation, "achieved_goal": columns.achieved, "desired_goal": columns.desired}
    seen = {key: rows[:, span] for key, span in spans.items()}
    in_frame = agent.learner.actor(batch[16:, layout.inputs]).tanh().detach().numpy()
    np.testing.assert_allclose(agent.policy.out_of_frame(seen, in_frame), agent.policy.act(seen), atol=1e-5)

    # The first quarter learns to reach: flagged, blind to the task's goal, and paid within 3 cm of its point.
    assert batch[:, layout.inputs][:, -1].tolist() == [1] * 16 + [0] * 48
    assert not batch[:16, 28:34].any()
    distance = batch[:16, layout.next_inputs][:, -4:-1].norm(dim=1) * 0.1
    assert batch[:16, layout.reward].ravel().tolist() == (-(distance > 0.03).float()).tolist()


@given(lengths, lengths)
def test_derived_values_follow_their_episodes_round_the_ring(before, after):
    def where(observations, achieved):
        calls.append(achieved[0, 0])
        return achieved[:-1]

    store, calls = filled(before), []
    Replay(store).derived(where, np.arange(1))
    store.add(episode(len(before) + number, length) for number, length in enumerate(after))
    steps = np.arange(store.steps)
    assert (Replay(store).derived(where, steps) == Replay(store).achieved(steps)).all()
    assert len(calls) == len(set(calls))
