"""Acts and learns with a network that has memory. Shapes are named as in `dqn.replay.sequences`."""

import numpy as np
import torch
from torch import Tensor

from dqn.losses import Loss, LossFunction, QFunction
from dqn.networks.heads import Prediction
from dqn.networks.network import Network
from dqn.networks.recurrent import NO_LAST_ACTION
from dqn.replay.buffer import Batch
from dqn.replay.sequences import Sequences

WORST_STEP_SHARE = 0.9  # of a sequence's priority; its mean error gives the rest (R2D2, §2.3)


class ActingMemory:
    """Carries each training environment's memory state, last action and last reward from one step to the next."""

    def __init__(self, network: Network, envs: int, device: torch.device) -> None:
        assert network.memory
        self._network = network
        with device:
            self.states, self._next_states = torch.zeros(2, envs, network.memory.state_size)
            self._last_actions, self._last_rewards = torch.full((envs,), NO_LAST_ACTION), torch.zeros(envs)

    def predict(self, observations: Tensor) -> Prediction:
        prediction, states = self._network.step(observations, self._last_actions, self._last_rewards, self.states)
        self._next_states.copy_(states)
        return prediction

    def advance(self, actions: np.ndarray, rewards: np.ndarray, is_transition: np.ndarray) -> None:
        """Moves on to the step after the latest `predict`. Where `is_transition` is false, an episode begins."""
        torch.mul(self._next_states, torch.from_numpy(is_transition[:, None]).to(self.states), out=self.states)
        self._last_actions.copy_(torch.from_numpy(np.where(is_transition, actions, NO_LAST_ACTION)))
        self._last_rewards.copy_(torch.from_numpy(rewards * is_transition))

    def tensors(self) -> dict[str, Tensor]:
        """Returns what a checkpoint must hold, by name."""
        named = {"states": self.states, "last_actions": self._last_actions, "last_rewards": self._last_rewards}
        return {f"acting.{name}": tensor for name, tensor in named.items()}


def sequence_loss(loss_fn: LossFunction, sequences: Sequences, online: Network, target: Network) -> Loss:
    """Applies a loss for transitions to every step of the sequences, and returns a loss [B] for each sequence.

    Both networks are unrolled once. `loss_fn` then gets places for observations, and networks that look them up.
    """
    steps = Batch(
        sequences.places,
        sequences.actions,
        sequences.rewards,
        sequences.discounts,
        sequences.next_places,
        torch.ones_like(sequences.rewards),
        sequences.action_masks,
        sequences.next_action_masks,
    )
    result, is_learned = (
        loss_fn(steps, _unrolled(online, sequences), _unrolled(target, sequences)),
        sequences.is_learned,
    )
    losses, errors = (each.view_as(is_learned) * is_learned for each in (result.losses, result.priorities))
    mean_errors = errors.sum(0) / is_learned.sum(0).clamp(min=1)
    return Loss(losses.mean(0), mean_errors.lerp(errors.amax(0), WORST_STEP_SHARE), result.metrics)


def _unrolled(network: Network, sequences: Sequences) -> QFunction:
    inputs = sequences.observations, sequences.last_actions, sequences.last_rewards, sequences.first_states
    features = network.unroll(*inputs).flatten(0, 1)
    return lambda places: network.head(features.index_select(0, places))
