"""Declares the settings of the learners with networks, in groups. It imports no torch, so that --help is quick."""

import dataclasses
from typing import Literal, NamedTuple

from qcade_core.config import MOST_STEPS, EpsilonSettings, RunConfig
from qcade_core.errors import UserError
from qcade_core.settings import CUSTOM, Settings, When, acts_on, given, setting

FEWEST_STEPS_AN_UPDATE = 1 / 64
PROCESS_BYTES = 1_200_000_000  # that a run needs beside its replay, rollout or log
ATARI = acts_on("Atari games", lambda task: task.atari is not None)
IMAGES = When(
    lambda config, task: bool(task.spaces.observation.images) or config.torso == CUSTOM,
    "acts on image observations only. Leave it out.",
)
STACKED_IMAGES = acts_on(
    "stacked images",
    lambda task: any(task.frame_stack > 1 or len(i.shape) == 4 for i in task.spaces.observation.images),
)
FLAT = acts_on(
    "vector and discrete observations",
    lambda task: any(part.kind != "image" for part in task.spaces.observation.leaves),
)
CONTINUOUS = acts_on("vector and image observations", lambda task: task.spaces.observation.kind != "discrete")
OUR_TORSO = When(lambda config, _: config.torso != CUSTOM, "has no effect on your own torso. Leave it out.")
OUR_TARGET = When(
    lambda config, _: not ((config.double or config.munchausen) and (config.target_fn or config.loss_fn)),
    "has no effect on your own target_fn or loss_fn. Leave it out.",
)
PRIORITIZED = given("--prioritized", lambda config: config.prioritized)
OUR_WEIGHTS = [
    PRIORITIZED,
    When(lambda config, _: not config.sample_fn, "has no effect on your own sample_fn. Leave it out."),
]
MEMORY = given("--memory", lambda config: config.memory)
C51 = given("--returns c51", lambda config: config.returns == "c51")
MUNCHAUSEN = [given("--munchausen", lambda config: config.munchausen), OUR_TARGET]
FALLING_RATE = given("--lr-schedule linear or cosine", lambda config: config.lr_schedule != "constant")


@dataclasses.dataclass(frozen=True)
class AtariSettings(Settings):
    """Atari's rules"""

    sticky_actions: float = setting(
        0.0,
        "the chance that a frame repeats the last action (default: 0.25 for ALE/GAME-v5, else the preset's)",
        0,
        1,
        when=ATARI,
    )
    noop_max: int = setting(30, "a game starts with a random number of no-ops below this", 0, 1000, when=ATARI)
    full_action_space: bool = setting(
        False,
        "use all 18 actions, in place of the game's minimal set (default: off, unless your own game has them)",
        when=ATARI,
    )
    frame_size: int = setting(84, "the side of a frame, from 16 to 160 pixels", 16, 160, when=ATARI)
    colour: bool = setting(False, "keep the frames in colour, in place of grey", when=ATARI)
    clip_rewards: bool = setting(
        False, "learn from rewards clipped to [-1, 1]", when=ATARI, replaces="compress_rewards"
    )
    compress_rewards: bool = setting(
        False, "learn from the square roots of the rewards, with their signs", when=ATARI, replaces="clip_rewards"
    )
    life_ends_return: bool = setting(False, "treat a lost life as the end of an episode in the TD target", when=ATARI)

    def check(self) -> None:
        super().check()
        if self.clip_rewards and self.compress_rewards:
            raise UserError("--clip-rewards leaves no sizes for --compress-rewards to keep. Turn one off.")


@dataclasses.dataclass(frozen=True)
class ExplorationSettings(Settings):
    """Gathering experience"""

    num_envs: int = setting(1, "environments stepped side by side", 1, 1024)
    warmup_steps: int = setting(1_000, "steps of random play before learning; ε falls after them", 0, MOST_STEPS)
    exploration_run: int = setting(
        1,
        "repeat each random action for up to this many steps (εz-greedy)",
        1,
        10_000,
        replaces="exploration_run_steps",
    )
    exploration_run_steps: int = setting(
        0, "stop repeating random actions at this step; 0: never stop", 0, MOST_STEPS,
        when=given("--exploration-run above 1", lambda config: config.exploration_run > 1),
    )  # fmt: skip
    explore_again: bool = setting(
        False, "start ε and --exploration-run anew whenever they have run out and every episode has had the same score"
    )
    optimism: float = setting(
        0.0, "explore by acting on Q plus up to this many standard deviations of the return", 0, 100,
        when=given("--returns c51, qr or iqn", lambda config: config.returns != "scalar"), replaces="optimism_steps",
    )  # fmt: skip
    optimism_steps: int = setting(
        0, "steps over which optimism falls to 0; 0: it stays", 0, MOST_STEPS,
        when=given("--optimism", lambda config: config.optimism > 0 and config.returns != "scalar"),
    )  # fmt: skip
    early_updates: float = setting(
        1.0, "at first, update this many times as often as --update-every says, since few steps can teach much", 1, 64
    )
    early_update_steps: int = setting(
        20_000, "steps after which half of those extra updates have been made", 1, MOST_STEPS,
        when=given("--early-updates above 1", lambda config: config.early_updates > 1),
    )  # fmt: skip
    n_step_share: float = setting(
        0.0, "keep n-step returns within this fraction of a mean episode; 0: no limit", 0, 1,
        when=given("--n-step above 1", lambda config: config.longest_window > 1),
    )  # fmt: skip
    bonus_fn: Literal["custom"] | None = setting(None, "your own exploration bonus")


@dataclasses.dataclass(frozen=True)
class MemorySettings(Settings):
    """Memory"""

    memory: bool = setting(False, "remember the episode so far, where an observation is not the whole state")
    memory_size: int = setting(64, "cells in the LSTM", 1, 4096, when=MEMORY)
    sequences: int = setting(16, "sequences in each update", 1, 4096, when=MEMORY)
    sequence_length: int = setting(40, "steps that are learned from in a sequence", 1, 4096, when=MEMORY)
    burn_in: int = setting(8, "steps before those, which only refresh the stored memory", 0, 4096, when=MEMORY)


@dataclasses.dataclass(frozen=True)
class ReplaySettings(Settings):
    """Replay"""

    replay_size: int = setting(100_000, "steps that replay holds", 1, 2e9)
    batch_size: int = setting(
        32, "samples in each update", 1, 65_536,
        when=When(lambda config, _: not getattr(config, "memory", False), "is --sequences under --memory. Use that."),
    )  # fmt: skip
    n_step: int = setting(1, "rewards summed before bootstrapping", 1, 100, replaces="early_n_step n_step_share")
    early_n_step: int = setting(
        0, "start with this larger n-step, which spreads rare rewards sooner; 0: do not", 0, 100,
        when=given("a smaller --n-step", lambda config: not 0 < config.early_n_step <= config.n_step),
    )  # fmt: skip
    early_n_steps: int = setting(
        200_000, "steps over which --early-n-step falls to --n-step", 1, MOST_STEPS,
        when=given("--early-n-step", lambda config: config.early_n_step > config.n_step),
    )  # fmt: skip
    cut_returns: bool = setting(
        False, "end an n-step return before an exploring action, so that it values the greedy policy (Watkins)",
        when=given("--n-step above 1", lambda config: config.longest_window > 1),
    )  # fmt: skip
    early_gamma: float = setting(0.0, "start with this lower discount, which is quicker to learn; 0: do not", 0, 1)
    early_gamma_steps: int = setting(
        400_000, "steps over which --early-gamma rises to --gamma", 1, MOST_STEPS,
        when=given("--early-gamma", lambda config: config.early_gamma > 0),
    )  # fmt: skip
    prioritized: bool = setting(False, "replay transitions with a large error more often")
    priority_alpha: float = setting(0.5, "the exponent α of the priorities; 0 is uniform", 0, 1, when=PRIORITIZED)
    priority_beta: float = setting(
        0.4, "the exponent β of the importance weights; 1 is unbiased", 0, 1, when=OUR_WEIGHTS
    )
    priority_beta_steps: int = setting(
        0, "steps over which β rises to 1; 0: it stays", 0, MOST_STEPS, when=OUR_WEIGHTS, replaces="priority_beta_from"
    )
    priority_beta_from: int = setting(
        0, "the step at which β begins to rise", 0, MOST_STEPS,
        when=[*OUR_WEIGHTS, given("--priority-beta-steps", lambda config: config.priority_beta_steps > 0)],
    )  # fmt: skip
    sample_fn: Literal["custom"] | None = setting(None, "your own way to sample from replay")

    @property
    def longest_window(self) -> int:
        return max(self.n_step, self.early_n_step)


@dataclasses.dataclass(frozen=True)
class TorsoSettings(Settings):
    """The network's torso"""

    centre_inputs: bool = setting(
        False, "centre and scale observations by statistics from the warm-up", when=CONTINUOUS
    )
    motion: bool = setting(
        False,
        "show the torso the newest frame and the differences of the frames",
        when=STACKED_IMAGES,
        replaces="trail",
    )
    trail: bool = setting(
        False, "show the torso the newest frame, and one channel in which whatever moves leaves a fading trail",
        when=STACKED_IMAGES, replaces="motion",
    )  # fmt: skip
    track_inputs: bool = setting(
        False, "keep updating --centre-inputs from replay, for vectors",
        when=[FLAT, CONTINUOUS, given("--centre-inputs", lambda config: config.centre_inputs)],
    )  # fmt: skip
    torso: Literal["auto", "fine", "padded", "small", "pooled", "dqn2013", "nature", "impala", "custom"] = setting(
        "auto", "the convolutions; auto is fine under 32 pixels, else small", when=IMAGES
    )
    width: int = setting(1, "multiplies the torso's channels", 1, 16, when=[IMAGES, OUR_TORSO])
    inhibition: float = setting(
        0.0, "lower each stage's outputs by this multiple of their mean, so that a busy image leaves fewer to compute",
        0, 10, when=[IMAGES, given("--torso pooled", lambda config: config.torso == "pooled")],
    )  # fmt: skip
    spectral_norm: bool = setting(
        False, "apply spectral normalisation to the residual blocks of --torso impala", when=IMAGES
    )
    pool: int = setting(0, "max-pool the torso's output down to this side; 0: don't", 0, 64, when=[IMAGES, OUR_TORSO])
    mlp_layers: tuple[int, ...] = setting((256,), "the MLP's layers, such as 64,64", 1, 16_384, when=[FLAT, OUR_TORSO])
    layer_norm: bool = setting(False, "apply layer norm to the dense layers of the torso and the head")

    def check(self) -> None:
        super().check()
        if self.motion and self.trail:
            raise UserError("--motion and --trail are two ways to show the torso what moves. Turn one off.")
        if self.spectral_norm and self.torso != "impala":
            raise UserError("--spectral-norm acts on residual blocks. Use --torso impala, or --no-spectral-norm.")


@dataclasses.dataclass(frozen=True)
class HeadSettings(Settings):
    """The network's head, and its loss"""

    returns: Literal["scalar", "c51", "qr", "iqn"] = setting("scalar", "learn the mean return, or its distribution")
    hidden: int = setting(256, "units in the head's hidden layer, for each dueling stream", 1, 16_384)
    dueling: bool = setting(False, "learn Q as a state's value plus each action's advantage")
    noisy: bool = setting(False, "explore by learned noise in the head's weights")
    noisy_sigma: float = setting(0.5, "the noise's scale at first", 0, 10, when=given("--noisy", lambda c: c.noisy))
    loss: Literal["huber", "squared"] = setting(
        "huber", "the regression loss", when=given("--returns scalar", lambda config: config.returns == "scalar")
    )
    kappa: float = setting(
        1.0, "where Huber's loss turns linear, also in qr and iqn", 0, 1e6,
        when=given(
            "--loss huber, or --returns qr or iqn",
            lambda config: config.loss == "huber" if config.returns == "scalar" else config.returns != "c51",
        ),
    )  # fmt: skip
    atoms: int = setting(51, "points in c51's support", 2, 1024, when=C51)
    v_min: float | None = setting(
        None, "the low end of c51's support (default: fitted to returns seen)", when=C51, replaces="scale_rewards"
    )
    v_max: float | None = setting(
        None, "the high end of c51's support (default: fitted to returns seen)", when=C51, replaces="scale_rewards"
    )
    grow_support: bool = setting(True, "widen c51's support when returns fall outside it", when=C51)
    quantiles: int = setting(
        32, "quantiles of qr; samples of iqn", 1, 1024,
        when=given("--returns qr or iqn", lambda config: config.returns in ("qr", "iqn")),
    )  # fmt: skip

    def check(self) -> None:
        super().check()
        if self.returns == "scalar" and self.loss == "huber" and self.kappa == 0:
            raise UserError("Huber's loss is zero everywhere with --kappa 0. Raise it, or use --loss squared.")
        if (self.v_min is None) != (self.v_max is None):
            raise UserError("Give both --v-min and --v-max, or neither.")
        if self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max:
            raise UserError("--v-min must be below --v-max.")


@dataclasses.dataclass(frozen=True)
class TargetSettings(Settings):
    """Targets"""

    scale_rewards: bool = setting(False, "divide rewards by their typical size, so that their unit does not matter")
    double: bool = setting(
        False, "Double DQN: the online network picks the next action, and the target network values it",
        when=OUR_TARGET, replaces="munchausen",
    )  # fmt: skip
    munchausen: bool = setting(
        False,
        "Munchausen DQN: soft targets, with the log-policy added to the reward",
        when=OUR_TARGET,
        replaces="double",
    )
    munchausen_alpha: float = setting(0.9, "the weight α of the log-policy", 0, 1, when=MUNCHAUSEN)
    munchausen_steps: int = setting(
        0, "steps over which --munchausen-alpha rises from 0", 0, MOST_STEPS, when=MUNCHAUSEN
    )
    munchausen_tau: float = setting(0.03, "the temperature τ of the soft policy", 1e-6, 100, when=MUNCHAUSEN)
    munchausen_floor: float = setting(-1.0, "clip τ log π from below at this value", high=0, when=MUNCHAUSEN)
    target_fn: Literal["custom"] | None = setting(
        None, "your own target rule",
        when=When(lambda config, _: not config.loss_fn, "has no effect on your own loss_fn. Call it from there."),
    )  # fmt: skip
    loss_fn: Literal["custom"] | None = setting(None, "your own loss")

    def check(self) -> None:
        super().check()
        if self.double and self.munchausen:
            raise UserError("--munchausen averages over next actions, so --double has none to pick. Turn one off.")


@dataclasses.dataclass(frozen=True)
class UpdateSettings(Settings):
    """Updates and the target network"""

    update_every: float = setting(
        4.0, "environment steps between gradient updates", FEWEST_STEPS_AN_UPDATE, 1e6, replaces="early_updates"
    )
    target_every: int = setting(
        1_000, "steps between copies to the target network; 0: no target", 0, MOST_STEPS,
        when=When(lambda config, _: config.target_tau == 1, "has no effect with --target-tau. Leave one of them out."),
    )  # fmt: skip
    target_tau: float = setting(1.0, "if under 1, move the target network by this fraction after every update", 1e-6, 1)
    average_steps: int = setting(
        0, "evaluate and save a moving average of the weights over about this many steps; 0: do not", 0, MOST_STEPS
    )

    @property
    def has_target(self) -> bool:
        return self.target_every > 0 or self.target_tau < 1


@dataclasses.dataclass(frozen=True)
class OptimizerSettings(Settings):
    """The optimiser"""

    optimizer: Literal["adam", "soap", "rmsprop", "centred-rmsprop"] = setting(
        "adam", "soap is Adam on decorrelated gradients; RMSProp has ε inside the root"
    )
    optimizer_eps: float = setting(1e-5, "the optimiser's ε", 1e-30, 1)
    rmsprop_decay: float = setting(
        0.95, "the decay of RMSProp's averages", 0, 1,
        when=given("--optimizer rmsprop or centred-rmsprop", lambda config: "rmsprop" in config.optimizer),
    )  # fmt: skip
    lr: float = setting(5e-4, "the learning rate", 1e-12, 1e12)
    lr_schedule: Literal["constant", "linear", "cosine"] = setting("constant", "how the learning rate falls")
    lr_steps: int = setting(1_000_000, "steps over which the learning rate falls", 1, MOST_STEPS, when=FALLING_RATE)
    lr_final_share: float = setting(0.1, "the fraction of --lr that is left after --lr-steps", 0, 1, when=FALLING_RATE)
    lr_tail_from: int = setting(
        0,
        "from this step on, the learning rate falls further as 1 / step; 0: it does not",
        0,
        MOST_STEPS,
        when=FALLING_RATE,
    )
    weight_decay: float = setting(0.0, "each update shrinks the weights by this times the rate, as in AdamW", 0, 100)
    max_grad_norm: float = setting(0.0, "clip the gradient's norm to this; 0: don't", 0)


@dataclasses.dataclass(frozen=True)
class SpeedSettings(Settings):
    """Speed"""

    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "the precision of the hidden layers; auto is bfloat16 for images, where the device has it",
        resumable=True,
    )
    torch_threads: int = setting(0, "the number of threads for torch; 0: choose automatically", 0, 4096, resumable=True)
    sparse_pixels: bool = setting(True, "on a CPU, convolutions skip the still background", when=IMAGES, resumable=True)
    cuda_graphs: bool = setting(True, "on CUDA, run acting and updating as CUDA graphs", resumable=True)
    cpu_graphs: bool = setting(True, "on a CPU, record a small network's update once, and replay it", resumable=True)


@dataclasses.dataclass(frozen=True)
class NetworkSettings(HeadSettings, TorsoSettings):
    """The settings that build a Q-network."""


@dataclasses.dataclass(frozen=True)
class NetworkRunConfig(SpeedSettings, OptimizerSettings, TorsoSettings, AtariSettings, RunConfig):
    """The settings that every learner with a network has."""


@dataclasses.dataclass(frozen=True)
class SoftmaxConfig(NetworkRunConfig):
    """The policy network"""

    has_critic = False

    hidden: int = setting(64, "units in the head's hidden layer", 1, 16_384)
    batch_size: int = setting(256, "steps in an update", 1, 65_536)


class WeightCopies(NamedTuple):
    """Says how the target network and the moving average follow the online network, counted in updates."""

    target_updates: int = 0  # between moves of the target network; 0: there is none
    target_tau: float = 1  # how far it then moves
    average_updates: float = 0  # that the average spans; 0: there is none

    @property
    def has_target(self) -> bool:
        return self.target_updates > 0


@dataclasses.dataclass(frozen=True)
class QConfig(UpdateSettings, TargetSettings, NetworkSettings, ReplaySettings, NetworkRunConfig):
    """The settings that the DQN and offline Q-learning share."""

    @property
    def steps_per_update(self) -> float:
        return self.update_every

    @property
    def weight_copies(self) -> WeightCopies:
        period = 1 if self.target_tau < 1 else max(1, round(self.target_every / self.steps_per_update))
        return WeightCopies(
            period if self.has_target else 0, self.target_tau, self.average_steps / self.steps_per_update
        )

    def check(self) -> None:
        super().check()
        if self.double and not self.has_target:
            raise UserError("--double needs a second network. Set --target-every above 0, or use --no-double.")
        if self.scale_rewards and self.returns == "c51" and self.v_min is not None:
            raise UserError("--v-min and --v-max are in the environment's unit of reward. Add --no-scale-rewards.")


@dataclasses.dataclass(frozen=True)
class DQNConfig(QConfig, MemorySettings, ExplorationSettings, EpsilonSettings):
    """All the settings of --algo dqn."""

    def check(self) -> None:
        super().check()
        own_code = [name for name in ("loss_fn", "target_fn", "sample_fn", "bonus_fn") if getattr(self, name)]
        if self.memory and own_code:
            raise UserError(f"Your {own_code[0]} takes single steps, and --memory learns from sequences. Drop one.")
        sequence = self.burn_in + self.sequence_length if self.memory else 0
        least = self.num_envs * (sequence + self.n_step + 2)
        if self.replay_size < least:
            raise UserError(
                f"Replay must hold {'a sequence' if sequence else 'an n-step window'} for each environment. "
                f"Set --replay-size {least} or more."
            )
