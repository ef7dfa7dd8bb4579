"""What is logged of a stretch of training."""

import math
from collections import Counter, defaultdict
from typing import Any

import jax
import numpy as np

from mm_jax.agents.learner import Report
from mm_jax.simulators.environments import timed

# Reports wait on the device in groups, since reading each at once would hold up the simulator.
_GROUP = 64


def effective_rank(embeddings: np.ndarray) -> float:
    """exp of the entropy of the singular values' shares: 1 if all embeddings lie on one line."""
    values = np.linalg.svd(embeddings.astype(float), compute_uv=False)
    shares = values[values > 0] / values.sum()
    return float(np.exp(-np.sum(shares * np.log(shares)))) if len(shares) else 0.0


class Measurements:
    """Means over the updates. If a value was not finite, only the first such: the cause."""

    def __init__(self) -> None:
        self.returns: list[float] = []
        self.seconds: Counter[str] = Counter()
        self.bad_action: np.ndarray | None = None
        self._waiting: list[Report] = []
        self._values: dict[str, list[float]] = defaultdict(list)
        self._fault: dict[str, float] = {}
        self._last: Report | None = None

    def add(self, report: Report) -> None:
        if len(self._waiting) == _GROUP:
            self._read()
        self._waiting.append(report)

    def _read(self) -> None:
        for report in jax.device_get(self._waiting):
            self._last = report
            found = report.metrics | (report.actor_metrics if report.trained_actor else {})
            # A loss comes before its gradient, which it would spoil.
            for name in sorted(found, key=lambda name: not name.endswith("loss")):
                self._values[name].append(value := float(found[name]))
                if not self._fault and not math.isfinite(value):
                    self._fault = {name: value}
        self._waiting.clear()

    def summary(self) -> dict[str, Any]:
        with timed(self.seconds, "update"):
            self._read()
        if self._fault or self.bad_action is not None:
            return self._fault or {"action": self.bad_action}
        found: dict[str, Any] = {"training_return": np.mean(self.returns)} if self.returns else {}
        if self._last:
            found["embedding_norm"] = np.linalg.norm(self._last.embeddings, axis=1).mean()
            found["embedding_rank"] = effective_rank(np.asarray(self._last.embeddings))
            if self._last.eigenvalues is not None:
                found["eigenvalues"] = np.asarray(self._last.eigenvalues, float).round(5)
        found |= {name: np.mean(values) for name, values in self._values.items()}
        kinds = "simulation", "rendering", "update"
        return found | {f"{kind}_seconds": float(self.seconds[kind]) for kind in kinds}
