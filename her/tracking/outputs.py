"""What rank 0 writes as a run goes on: metrics, the best policy and a tracker."""

import contextlib
from pathlib import Path
from typing import Any, Self

from her.engine.comm import Communicator
from her.errors import InputError
from her.formats import storage
from her.policies.loading import load_policy
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.policies.policy import FORMAT_VERSION as POLICY_VERSION
from her.policies.policy import Policy
from her.settings.fields import as_table
from her.settings.run import RunSettings
from her.tracking.metrics import MetricsLog, Row
from her.tracking.trackers import Tracker


class Outputs:
    def __init__(self, folder: Path, settings: RunSettings, algorithm_settings: Any, rows: list[Row]) -> None:
        self._folder = folder
        self._actor = getattr(algorithm_settings, "actor", None)
        self._best = self._stored_best()  # its origin
        self._log = MetricsLog(folder, rows)
        self._tracker = None
        if settings.track:
            self._tracker = Tracker(settings.track, folder, as_table(settings, algorithm_settings), Communicator().note)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if self._tracker:
            self._tracker.close(finished=kind is None)
        self._log.close()

    def record(self, rows: list[Row], policy: Policy) -> None:
        """Takes all rows, of which the last is new, and its policy with a `score` in its origin."""
        if "score" not in self._best or policy.origin["score"] >= self._best["score"]:
            self.keep_best(policy)
        self._log.record(rows)
        if self._tracker:
            self._tracker.log(rows[-1])

    def keep_best(self, policy: Policy) -> None:
        policy.save(self._folder / POLICY_FILE)
        self._best = policy.origin

    def best_scored_otherwise(self, episodes: int) -> Policy | None:
        """The best policy so far, if it must be scored again because its score may be from other episodes."""
        if "score" not in self._best or self._best.get("score_episodes") == episodes:
            return None
        return load_policy(self._folder, actor=self._actor)

    def _stored_best(self) -> dict[str, Any]:
        """The file may be newer than the checkpoint, and a worse policy must not replace it."""
        with contextlib.suppress(InputError):
            return storage.read_state(self._folder / POLICY_FILE, "policy", POLICY_VERSION)["origin"]
        return {}
