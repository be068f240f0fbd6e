"""Layers that torch does not provide: noisy, pooled and spectrally normalised ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FIRST_THRESHOLD = 0.01


class Dense(nn.Linear):
    """A linear layer. With `sigma`, it adds factorised Gaussian noise in training mode (Fortunato et al. 2018, §3)."""

    _sigma: float | None = None

    def __init__(self, inputs: int, outputs: int, sigma: float | None = None) -> None:
        super().__init__(inputs, outputs)
        self._sigma = sigma
        if sigma is not None:
            self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / inputs**0.5))
            self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / inputs**0.5))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self._sigma is not None:
            for scale in (self.weight_sigma, self.bias_sigma):
                nn.init.constant_(scale, self._sigma / self.in_features**0.5)

    def forward(self, input: Tensor) -> Tensor:
        mean = F.linear(input, self.weight, self.bias)
        if self._sigma is None or not self.training:
            return mean
        # Scaling inputs and outputs equals perturbing the weights, and gives each row noise of its own.
        rows = (input.shape[0], *[1] * (input.ndim - 2))
        before, after = _noise(input, *rows, self.in_features), _noise(mean, *rows, self.out_features)
        return mean + after * F.linear(input * before, self.weight_sigma, self.bias_sigma)


def _noise(like: Tensor, *shape: int) -> Tensor:
    noise = torch.randn(shape, device=like.device)
    return (noise.sign() * noise.abs().sqrt()).to(like.dtype)


class PooledConv2d(nn.Conv2d):
    """Computes ReLU(max-pool(convolution) − |threshold|), with a learned threshold for each channel and no bias.

    Without a bias, the empty parts of an image stay at zero. Pooling lets one filter find a small object at any
    offset, where a stride would need a filter for each offset.

    With `inhibition`, each image's outputs are then lowered by that multiple of their mean, and pass ReLU again. That
    hardly changes a quiet image, and zeroes most of a busy one. No gradient flows through the mean.
    """

    def __init__(self, inputs: int, outputs: int, stride: int, pool: int, inhibition: float = 0) -> None:
        super().__init__(inputs, outputs, 2 + stride, stride, padding=1, bias=False)
        self.pool, self.inhibition = pool, inhibition
        self.threshold = nn.Parameter(torch.full((outputs,), FIRST_THRESHOLD))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.weight.data *= 1.5  # with no biases, torch's scale would let the signal fade from stage to stage
        if hasattr(self, "threshold"):  # torch's constructor calls this before there is one
            nn.init.constant_(self.threshold, FIRST_THRESHOLD)

    def forward(self, input: Tensor) -> Tensor:
        sums = super().forward(input)
        if self.pool > 1:
            sums = F.max_pool2d(sums, self.pool)
        outputs = (sums - self.threshold.abs().to(sums.dtype)[:, None, None]).relu()
        if self.inhibition:
            return (outputs - self.inhibition * outputs.detach().mean((1, 2, 3), keepdim=True)).relu()
        return outputs


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    """Pools as torch's layer does, but on the CPU for Apple's GPU, which would choose different windows."""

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
