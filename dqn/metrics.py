"""Averages metrics over many updates. They are summed on the device, so that no update waits for the host."""

import numpy as np
import torch
from torch import Tensor

from qcade_core.errors import RunError, UserError

MOST_METRICS = 63


class MetricMeans:
    def __init__(self, device: torch.device) -> None:
        self.names = ["loss", "mean_q"]  # until the first `add` says otherwise
        self.sums = torch.zeros(1 + MOST_METRICS, device=device)  # the count, then each metric

    @torch.no_grad()
    def add(self, metrics: dict[str, Tensor]) -> None:
        """Adds one update's metrics to the sums. Every call must use the same names."""
        if len(metrics) > MOST_METRICS:
            raise UserError(f"A loss may log at most {MOST_METRICS} metrics, not {len(metrics)}. Log fewer.")
        self.names = list(metrics)
        values = [metric.float().mean() if metric.ndim else metric.float() for metric in metrics.values()]
        self.sums[: 1 + len(values)] += torch.stack([self.sums.new_ones(()), *values])

    def require_finite(self, step: int) -> None:
        if not self.sums[1 + self.names.index("loss")].isfinite():
            raise RunError(
                f"The loss became NaN by step {step:,}; any earlier checkpoint is kept. "
                "Train again with a lower --lr, and check that rewards and observations are finite."
            )

    def pop(self) -> dict[str, float]:
        """Returns the means since the last call, and starts again. The result is empty if nothing was added."""
        count, *sums = self.sums.tolist()
        self.sums.zero_()
        return {name: total / count for name, total in zip(self.names, sums, strict=False)} if count else {}

    def restore(self, sums: np.ndarray, names: list[str] | None) -> None:
        self.sums[: len(sums)] = torch.tensor(sums)
        self.names = names or self.names
