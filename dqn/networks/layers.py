"""Layers that torch lacks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dense(nn.Linear):
    """A linear layer; with `sigma`, a noisy one with factorised Gaussian noise (Fortunato et al. 2018, §3)."""

    def __init__(self, inputs: int, outputs: int, sigma: float | None = None) -> None:
        super().__init__(inputs, outputs)
        self._noisy = sigma is not None
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / inputs**0.5))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / inputs**0.5))

    def forward(self, input: Tensor, stochastic: bool = False) -> Tensor:
        mean = F.linear(input, self.weight, self.bias)
        if not (self._noisy and stochastic):
            return mean
        # Scaling inputs and outputs equals perturbing the weights, and gives each row noise of its own.
        rows = (input.shape[0], *[1] * (input.ndim - 2))
        before, after = _noise(input, *rows, self.in_features), _noise(mean, *rows, self.out_features)
        return mean + after * F.linear(input * before, self.weight_sigma, self.bias_sigma)


def _noise(like: Tensor, *shape: int) -> Tensor:
    noise = torch.randn(shape, device=like.device)
    return (noise.sign() * noise.abs().sqrt()).to(like.dtype)


class PooledConv2d(nn.Conv2d):
    """ReLU(max-pool(convolution) − |threshold|). A threshold, unlike a bias, leaves empty parts of an image at zero.

    A stride must learn a small object anew at each offset, where pooling shares one filter among them.
    """

    def __init__(self, inputs: int, outputs: int, stride: int, pool: int) -> None:
        super().__init__(inputs, outputs, 2 + stride, stride, padding=1, bias=False)
        self.pool = pool
        self.threshold = nn.Parameter(torch.full((outputs,), 0.01))
        self.weight.data *= 1.5  # with no biases, torch's scale would let the signal fade from stage to stage

    def forward(self, input: Tensor) -> Tensor:
        sums = super().forward(input)
        if self.pool > 1:
            sums = F.max_pool2d(sums, self.pool)
        return (sums - self.threshold.abs().to(sums.dtype)[:, None, None]).relu()


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    """MPS uses other windows where the sides don't divide, so a network trained there would differ elsewhere."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.cpu()).to(input.device) if input.is_mps else super().forward(input)


class SpectralConv2d(nn.Conv2d):
    """A convolution whose weights are divided by their largest singular value (Miyato et al. 2018).

    torch's parametrization would estimate that value in bfloat16 under autocast, and stores other tensors than
    checkpoints hold.
    """

    direction: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, padding: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=padding)
        self.register_buffer("direction", torch.full((outputs,), outputs**-0.5))
        if not self.weight.is_meta:
            for _ in range(20):
                self._power_iteration()

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            self._power_iteration()
        return F.conv2d(input, self.weight / self._projection().norm(), self.bias, padding=self.padding)

    def _projection(self) -> Tensor:
        # Products and sums stay in float32 under autocast, as a matrix product would not.
        return (self.direction.clone()[:, None, None, None] * self.weight).sum(0)

    @torch.no_grad()
    def _power_iteration(self) -> None:
        self.direction.copy_(F.normalize((self.weight * self._projection()).sum((1, 2, 3)), dim=0))
