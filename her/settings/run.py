"""The settings that every run has, whatever its algorithm."""

from dataclasses import dataclass
from typing import Any, Literal

from her.settings.fields import setting

FACTORY = "<factory>"  # stands for a Python callable, which no file can hold
Algorithm = Literal["ddpg-her", "td3", "sac", "tqc", "ppo", "reinforce", "ddpg", "dqn", "hdqn", "maddpg", "distil"]


@dataclass(frozen=True)
class RunSettings:
    env: str = setting("", "a Gymnasium id, a task file, module:Id for your own task, or a PettingZoo module")
    env_kwargs: dict[str, Any] = setting({}, "keyword arguments for the task")
    wrapper: list[str] = setting([], "a wrapper for the task; repeat it for several, innermost first", part=True)
    max_episode_steps: int | None = setting(None, "time limit; auto is the task's own", low=1)
    camera: int | None = setting(
        None,
        "Fetch, Hand and task files: see the object only in a picture of this many pixels a side",
        low=16,
        high=512,
        unset="off",
    )
    dataset: str | None = setting(None, "learn offline from this Minari dataset, by id or folder", unset="off")
    period: float | None = setting(None, "seconds between actions; auto is the dataset's, or the task's dt", above=0)
    algo: Algorithm = setting("ddpg-her", "the algorithm", part=True)
    preset: str = setting("default", "the values to start from: default or paper")
    label: str = setting("", "the run's name in plots and tables; runs with different labels never merge")
    steps: int = setting(200_000, "training steps in all, summed over ranks; on a dataset, updates", low=1)
    seed: int = setting(0, "fixes every random stream of the run", low=0)
    eval_every: int = setting(10_000, "steps between evaluations", low=1)
    eval_episodes: int | None = setting(None, "episodes an evaluation; auto is 100", low=1, high=1_000_000)
    stop_at_success: float | None = setting(
        None, "stop once evaluations in a row reach this rate", low=0, high=1, unset="off"
    )
    stop_at_return: float | None = setting(None, "stop once evaluations in a row reach this mean return", unset="off")
    stop_streak: int = setting(2, "how many evaluations in a row a stop needs", low=1)
    best_by: Literal["mean", "mean-minus-std"] = setting("mean", "the return that picks the best policy, after success")
    checkpoint_every: int | None = setting(None, "steps between checkpoints; auto is every three minutes", low=1)
    track: Literal["wandb", "mlflow"] | None = setting(None, "an experiment tracker to log to", unset="off")
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where the learner runs")
    cuda_graphs: bool = setting(True, "on a GPU, capture the update as CUDA graphs")
    cuda_aware_mpi: bool | None = setting(None, "hand GPU memory to MPI; auto only if the library vouches for it")
    learners: int | None = setting(None, "ranks that learn, while the others roll out", low=1, unset="all")
    threads: int = setting(1, "torch threads on each rank", low=1, high=1024)
    rank_timeout: float | None = setting(
        300.0, "end the job if another host is silent for this many seconds", low=2, unset="off"
    )
    simulator: Literal["auto", "stock"] = setting("auto", "auto batches Fetch and Hand")
    copies: int | None = setting(None, "instances of the task on each rank; auto tests what it bears", low=1, high=1024)
    progress: Literal["auto", "bar", "plain"] = setting("auto", "auto is a bar on a terminal")

    @property
    def unit(self) -> str:
        """What `steps` counts."""
        return "updates" if self.dataset else "steps"


# These leave stored weights and experience valid, so a resume may change them.
CHANGEABLE = frozenset(
    {"steps", "eval_every", "eval_episodes", "stop_at_success", "stop_at_return", "stop_streak", "checkpoint_every"}
    | {"device", "cuda_graphs", "cuda_aware_mpi", "learners", "threads", "rank_timeout", "simulator", "copies"}
    | {"progress", "label", "track", "period"}
)
