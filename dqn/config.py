"""Every setting of the deep learner. Imports no torch, so that --help is quick."""

import dataclasses
from typing import Literal

from qcade_core.config import MOST_STEPS, RunConfig
from qcade_core.errors import UserError
from qcade_core.settings import setting


@dataclasses.dataclass(frozen=True)
class DQNConfig(RunConfig):
    # The game
    sticky_actions: float = setting(0.0, "the chance that a frame repeats the last action", 0, 1, only="atari")
    noop_max: int = setting(30, "a game starts with fewer idle frames than this", 0, 1000, only="atari")
    full_action_space: bool = setting(False, "all 18 actions, not just the game's own", only="atari")
    frame_size: int = setting(84, "the side of a grey frame, in pixels", 16, 160, only="atari")
    frame_stack: int = setting(4, "frames in an observation", 1, 16, only="atari")
    clip_rewards: bool = setting(True, "learn from rewards clipped to [-1, 1]", only="atari")
    life_ends_return: bool = setting(False, "learn as if a lost life were an ending", only="atari")

    # Experience
    num_envs: int = setting(1, "environments stepped side by side", 1, 1024)
    warmup_steps: int = setting(1_000, "steps of random play before learning; ε falls after them", 0, MOST_STEPS)
    exploration_run: int = setting(1, "hold an exploring action for up to so many steps (εz-greedy)", 1, 10_000)
    optimism: float = setting(0.0, "explore by adding up to so many standard deviations of the return to Q", 0, 100)
    replay_size: int = setting(100_000, "steps that replay holds", 1, 2e9)
    n_step: int = setting(1, "rewards summed before bootstrapping", 1, 100)
    early_n_step: int = setting(0, "a larger n at first, which spreads rare rewards sooner; 0: none", 0, 100)
    early_n_steps: int = setting(200_000, "steps over which that falls to --n-step", 1, MOST_STEPS)
    prioritized: bool = setting(False, "replay surprising transitions more often")
    priority_alpha: float = setting(0.5, "how strongly priorities count", 0, 1)
    priority_beta: float = setting(0.4, "the importance weights' exponent at first; 1 is unbiased", 0, 1)
    priority_beta_steps: int = setting(0, "steps over which β rises to 1; 0: it stays", 0, MOST_STEPS)
    priority_beta_from: int = setting(0, "the step at which that rise begins", 0, MOST_STEPS)

    # The network
    torso: Literal["auto", "fine", "small", "dqn2013", "nature", "impala", "custom"] = setting(
        "auto", "the convolutions; auto is fine under 32 pixels, else small", only="image"
    )
    width: int = setting(1, "multiplies the torso's channels", 1, 16, only="image")
    spectral_norm: bool = setting(False, "bound the residual convolutions of impala", only="image")
    pool: int = setting(0, "max-pool the torso's output down to this side; 0: don't", 0, 64, only="image")
    mlp_layers: tuple[int, ...] = setting((256,), "the torso's layers, such as 64,64", 1, 16_384, only="flat")
    hidden: int = setting(256, "units in the head's hidden layer, for each dueling stream", 1, 16_384)
    centre_inputs: bool = setting(False, "subtract what random play typically sees, and rescale")
    layer_norm: bool = setting(False, "normalise the dense layers")
    dueling: bool = setting(False, "learn Q as a state's value plus each action's advantage")
    noisy: bool = setting(False, "explore by learned noise in the head's weights")
    noisy_sigma: float = setting(0.5, "the noise's scale at first", 0, 10)

    # What is learned
    returns: Literal["scalar", "c51", "qr", "iqn"] = setting("scalar", "learn the mean return, or its distribution")
    loss: Literal["huber", "squared"] = setting("huber", "the regression loss of scalar returns")
    kappa: float = setting(1.0, "where Huber's loss turns linear, also in qr and iqn", 0, 1e6)
    atoms: int = setting(51, "points in c51's support", 2, 1024)
    v_min: float | None = setting(None, "the low end of c51's support (default: fitted to returns seen)")
    v_max: float | None = setting(None, "the high end of c51's support (default: fitted to returns seen)")
    grow_support: bool = setting(True, "widen c51's support when returns fall outside it")
    quantiles: int = setting(32, "quantiles of qr; samples of iqn", 1, 1024)
    double: bool = setting(False, "the online network picks the next action, the target network values it")
    munchausen: bool = setting(False, "soft targets, with the log-policy added to the reward")
    munchausen_alpha: float = setting(0.9, "the log-policy's weight", 0, 1)
    munchausen_tau: float = setting(0.03, "the policy's temperature", 1e-6, 100)
    munchausen_floor: float = setting(-1.0, "the least that τ log π counts as", high=0)

    # Updates
    batch_size: int = setting(32, "transitions in an update", 1, 65_536)
    update_every: float = setting(4.0, "steps for each update", 1 / 64, 1e6)
    target_every: int = setting(1_000, "steps between copies to the target network; 0: no target", 0, MOST_STEPS)
    target_tau: float = setting(1.0, "under 1: move the target by this share after every update", 1e-6, 1)
    average_steps: int = setting(0, "evaluate and save weights averaged over about so many steps", 0, MOST_STEPS)
    optimizer: Literal["adam", "rmsprop", "centred-rmsprop"] = setting("adam", "RMSProp has ε inside the root")
    optimizer_eps: float = setting(1e-5, "the optimiser's ε", 1e-30, 1)
    rmsprop_decay: float = setting(0.95, "the decay of RMSProp's averages", 0, 1)
    lr: float = setting(5e-4, "the learning rate", 1e-12, 1e12)
    lr_schedule: Literal["constant", "linear", "cosine"] = setting("constant", "how the rate falls")
    lr_steps: int = setting(1_000_000, "steps over which the rate falls", 1, MOST_STEPS)
    lr_final_share: float = setting(0.1, "the share of the rate that is left in the end", 0, 1)
    max_grad_norm: float = setting(0.0, "clip the gradient's norm to this; 0: don't", 0)

    # The machine
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "of the hidden layers; auto is bfloat16 for images, where the device has it", resumable=True
    )
    torch_threads: int = setting(0, "how many of the cores torch gets; 0: chosen", 0, 4096, resumable=True)
    sparse_pixels: bool = setting(
        True, "on a CPU, the first convolution skips the still background", only="atari", resumable=True
    )
    cuda_graphs: bool = setting(True, "on CUDA, replay acting and updating as captured graphs", resumable=True)

    def check(self) -> None:
        super().check()
        least_replay = self.num_envs * (self.longest_window + 2)
        for senseless, reason in (
            (
                self.double and self.munchausen,
                "--munchausen averages over next actions, so --double has none to pick. Turn one off.",
            ),
            (
                self.double and not self.has_target,
                "--double needs a second network. Set --target-every above 0, or use --no-double.",
            ),
            (
                self.spectral_norm and self.torso != "impala",
                "--spectral-norm acts on residual blocks. Use --torso impala, or --no-spectral-norm.",
            ),
            (
                self.returns == "scalar" and self.loss == "huber" and self.kappa == 0,
                "Huber's loss is zero everywhere with --kappa 0. Raise it, or use --loss squared.",
            ),
            ((self.v_min is None) != (self.v_max is None), "Give both --v-min and --v-max, or neither."),
            (
                self.v_min is not None and self.v_max is not None and self.v_min >= self.v_max,
                "--v-min must be below --v-max.",
            ),
            (
                self.replay_size < least_replay,
                f"Replay must hold an n-step window for each environment. Set --replay-size {least_replay} or more.",
            ),
        ):
            if senseless:
                raise UserError(reason)

    def dormant(self) -> dict[str, str]:
        needs = {
            "--returns scalar": (self.returns == "scalar", "loss"),
            "--returns c51": (self.returns == "c51", "atoms v_min v_max grow_support"),
            "--returns qr or iqn": (self.returns in ("qr", "iqn"), "quantiles"),
            "--returns c51, qr or iqn": (self.returns != "scalar", "optimism"),
            "--early-n-step": (self.early_n_step > self.n_step, "early_n_steps"),
            "--prioritized": (self.prioritized, "priority_alpha priority_beta priority_beta_steps"),
            "--prioritized and --priority-beta-steps": (
                self.prioritized and self.priority_beta_steps > 0,
                "priority_beta_from",
            ),
            "--noisy": (self.noisy, "noisy_sigma"),
            "--munchausen": (self.munchausen, "munchausen_alpha munchausen_tau munchausen_floor"),
            "--lr-schedule linear or cosine": (self.lr_schedule != "constant", "lr_steps lr_final_share"),
        }
        return {name: need for need, (met, names) in needs.items() if not met for name in names.split()}

    @property
    def longest_window(self) -> int:
        return max(self.n_step, self.early_n_step)

    @property
    def has_target(self) -> bool:
        return self.target_every > 0 or self.target_tau < 1
