"""The runs behind the published figures. No seed here was used in tuning."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "results"
EVAL_SEED = 2026
ONE = (1,)


@dataclass(frozen=True)
class Recipe:
    task: str
    name: str = "default"
    flags: str = ""
    seeds: tuple[int, ...] = (1, 2, 3)
    page: str = "results"  # in docs/, whose table shows it
    mark: float | None = 0.9  # the success rate or mean return whose first reaching is reported
    ranks: int = 2
    timed: bool = False  # needs a quiet machine
    references: tuple[str, ...] = ()  # policies to evaluate beside it: random, do-nothing, untrained
    episodes: int = 200  # of the final evaluation

    def folders(self) -> dict[int, Path]:
        return {seed: Path(re.sub(r"\W(?<!-)", "_", self.task), f"{self.name}-seed{seed}") for seed in self.seeds}


def other(algo: str, task: str, mark: float | None, name: str = "", flags: str = "", **options: object) -> Recipe:
    """On one rank, and with one seed if it is a variant."""
    defaults = {"page": algo, "mark": mark, "ranks": 1, "seeds": ONE if name else (1, 2, 3)}
    return Recipe(task, f"{algo}-{name}".strip("-"), f"--algo {algo} {flags}".strip(), **defaults | options)


PUSH, PICK, CARTPOLE = "FetchPush-v4", "FetchPickAndPlace-v4", "CartPole-v1"
HAND_REACH, BLOCK = "HandReach-v3", "HandManipulateBlockRotateZ-v1"
SPREAD, LISTENER = "mpe2:simple_spread_v4", "mpe2:simple_speaker_listener_v4"
UNTIL = "--stop-at-success 0.9"
PAPER = f"--preset paper {UNTIL}"
DEMOS = "fetch/pick-v0"
SOLVED = "--stop-at-return 475"
LEARNERS = ("td3", "sac", "tqc")
ALL_REFERENCES = ("random", "do-nothing", "untrained")
BITS = (5, 10, 15, 20, 40, 50)

ROBOTS = [
    Recipe("FetchReach-v4", mark=1.0, timed=True),
    Recipe(PUSH, timed=True),
    Recipe(PICK, timed=True),
    *(Recipe(task, "repeat") for task in (PUSH, PICK)),  # the default again, on a processor without AVX-512
    Recipe(PUSH, "no-task-knowledge", f"--gripper-index off --mirror false --steps 3e5 {UNTIL}"),
    Recipe(PUSH, "no-hindsight", "--relabel none", ONE),
    Recipe(PUSH, "paper", PAPER, ONE),
    Recipe(PICK, "paper", PAPER, ONE),
    Recipe("FetchSlide-v4", flags="--stop-at-success 0.7", mark=0.7),
    Recipe(HAND_REACH, flags="--stop-at-success 0.85", mark=0.85),
    Recipe(BLOCK, flags="--stop-at-success 0.8", seeds=ONE, mark=0.8),
    Recipe("HandManipulateEggRotate-v1", flags="--steps 1e6", seeds=ONE, mark=0.8, references=("untrained",)),
    Recipe("HandManipulatePenRotate-v1", flags="--steps 1e6", seeds=ONE, mark=0.4, references=("untrained",)),
    Recipe("PointMaze_UMaze-v3", flags="--stop-at-success 0.9", seeds=ONE, timed=True),
    *(Recipe("FetchReach-v4", algo, f"--algo {algo}", ONE, "learners", 1.0, timed=True) for algo in LEARNERS),
    *(
        Recipe(PUSH, algo, f"--algo {algo} --action-penalty 0.05 --steps 1e5 {UNTIL}", ONE, "learners", timed=True)
        for algo in LEARNERS
    ),
    Recipe(
        PICK, "demos", f"--gripper-index off --demos {DEMOS} --steps 150e3 --stop-at-success 0.9", ONE, "demonstrations"
    ),
    Recipe(PICK, "no-demos", "--gripper-index off --steps 6e4", ONE, "demonstrations"),
    *(Recipe(PUSH, algo, f"--algo {algo} --steps 6e4 --eval-every 1e4") for algo in ("ddpg", "ppo")),
]

# The default preset, less one aid. Reach-first is what no-mirror has and no-task-knowledge lacks.
# Three seeds do not tell the small aids from noise. They get nine, and all-aids adds six to the default's three.
NINE = tuple(range(1, 10))
ABLATIONS = [
    *(Recipe(task, "all-aids", UNTIL, NINE[3:], "ddpg-her") for task in (PUSH, PICK)),
    Recipe(PUSH, "no-goal-input", f"--goal-input none {UNTIL}", NINE, "ddpg-her"),
    Recipe(PUSH, "no-real-goals", f"--real-goal-share 0 {UNTIL}", page="ddpg-her"),
    Recipe(PUSH, "no-mirror", f"--mirror false {UNTIL}", page="ddpg-her"),
    Recipe(PICK, "no-lift-redraws", f"--lift-redraws 0 {UNTIL}", NINE, "ddpg-her"),
    Recipe(HAND_REACH, "no-goal-noise", "--goal-noise 0 --steps 3e5", page="ddpg-her", mark=0.85),
    Recipe(BLOCK, "no-turn-limit", "--max-turn off --steps 1e6", ONE, "ddpg-her", 0.8),
]

PPO_OPTIONS = {
    "value-clip": "--value-clip 0.2",
    "entropy": "--entropy-bonus 0.01",
    "hyperbolic": "--value-heads 5",
    "categorical": "--value-distribution categorical",
    "quantile": "--value-distribution quantile",
}
DQN_OPTIONS = {
    "exponential": "--epsilon-decay exponential",
    "one-step": "--n-step 1",
    "prioritised": "--prioritised",
    "categorical": "--value-distribution categorical",
    "hard-targets": "--polyak 0 --target-every 100",
}
MADDPG_OPTIONS = {
    "shared": (SPREAD, "--share-roles"),
    "nearest": (SPREAD, "--nearest 1"),
    "recurrent": (LISTENER, "--window 3"),
    "rule": (SPREAD, "--rule docs.examples.rules:far_from_landmarks"),
}

OTHERS = [
    other("ppo", CARTPOLE, 475),
    other("ppo", CARTPOLE, 475, "two-ranks", ranks=2, seeds=(1, 2, 3)),
    other("ppo", "Pendulum-v1", -250),
    *(other("ppo", CARTPOLE, 475, name, f"{flags} {SOLVED}") for name, flags in PPO_OPTIONS.items()),
    other("ppo", "Acrobot-v1", -100, seeds=ONE),
    other("reinforce", CARTPOLE, 475, flags=SOLVED),
    other("reinforce", "InvertedPendulum-v5", 950, "growing-cap", "--episode-cap 100 --stop-at-return 950"),
    other("reinforce", "Acrobot-v1", -100, seeds=ONE),
    other("ddpg", "Pendulum-v1", -200),
    other("ddpg", "MountainCarContinuous-v0", 90, seeds=ONE),
    other("dqn", CARTPOLE, 475, flags=SOLVED),
    *(other("dqn", CARTPOLE, 475, name, f"{flags} {SOLVED}") for name, flags in DQN_OPTIONS.items()),
    other("dqn", "Acrobot-v1", -100, seeds=ONE),
    other("dqn", "her/Catch-v0", 0.9),
    other("dqn", "ALE/Pong-v5", None, "full-replay", "--steps 110e3 --warm-up 108e3 --eval-episodes 1", episodes=2),
    *(
        other("dqn", "her/BitFlip-v0", 0.9, f"{bits}-{relabel}", flags, page="")
        for bits in BITS
        for relabel in ("future", "none")
        for flags in [f"--env-kwargs n_bits={bits} --relabel {relabel} --eval-every 2e4 --stop-at-success 1"]
    ),
    other("hdqn", "her/KeyDoor-v0", 0.9),
    other("dqn", "her/KeyDoor-v0", 0.9, flags="--steps 1e5", page="hdqn"),
    other("maddpg", SPREAD, None, seeds=ONE, references=ALL_REFERENCES),
    other("maddpg", LISTENER, None, seeds=ONE, references=ALL_REFERENCES),
    other(
        "maddpg",
        "gymnasium_robotics:mamujoco_v1",
        None,
        "reacher",
        "--env-kwargs scenario=Reacher agent_conf=2x1",
        references=ALL_REFERENCES,
    ),
    *(other("maddpg", task, None, name, flags) for name, (task, flags) in MADDPG_OPTIONS.items()),
]

SUITE = ROBOTS + ABLATIONS + OTHERS

# Pictures in assets/, from the folders in results/ that match.
FIGURES = {
    "curves": ["Fetch*/default-*", "Hand*/default-*"],
    "parts": ["FetchP*/default-*", "*/no-task-*", "*/no-hindsight-*", "*/paper-*"],
    "learners": [f"{PUSH}/{name}-seed1" for name in ("default", *LEARNERS)],
    "demonstrations": [f"{PICK}/*demos-*"],
    "push-baselines": [f"{PUSH}/{name}-seed*" for name in ("default", "ddpg", "ppo")],
    "baselines": [f"{CARTPOLE}/{name}-seed*" for name in ("ppo", "reinforce", "dqn")] + ["Pendulum-v1/*"],
    "key-door": ["her_KeyDoor-v0/*"],
    "maddpg": ["*/maddpg-*"],
}
