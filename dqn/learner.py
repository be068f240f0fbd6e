"""The training loop: act, learn while the environments step, remember."""

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np
import torch

from dqn.agent import Agent
from dqn.config import DQNConfig
from dqn.envs.vector import AtariEnvironments, Environments, GymEnvironments, Step, random_observations
from dqn.exploration import Explorer
from dqn.fast import devices
from dqn.networks.q_network import QNetwork, blueprint
from dqn.networks.torsos import torso_name
from dqn.optimizer import learning_rate
from dqn.policy import NetworkPolicy
from dqn.replay.buffer import Replay, replay_bytes
from dqn.tensors import load_into, to_arrays
from qcade_core.errors import RunError, UserError
from qcade_core.learner import Episodes, State, UserCode
from qcade_core.machine import gigabytes
from qcade_core.schedules import linear
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

HELD_OUT_STATES = 128
MOST_ACTIONS = 2**15
LARGEST_MASK_TABLE = 10**8
SECONDS_AT_A_TIME = 0.25


class DQNLearner:
    def __init__(
        self,
        config: DQNConfig,
        task: Task,
        code: UserCode | None = None,
        log: Callable[[str], None] = print,
    ) -> None:
        self._config, self._spaces = config, task.spaces
        self.steps, self.warmup_steps = 0, config.warmup_steps
        self._device = device = devices.choose_device(config.device, task.spaces)
        self._shortcuts = devices.choose_shortcuts(config, task, device)
        self._threads = devices.split_threads(config, task, device)
        stack = task.frame_stack
        self._replay_bytes = replay_bytes(config, task.spaces, stack, masked=False)
        replay_device = devices.place_replay(self._replay_bytes, self._training_bytes(), device)

        devices.keep_freed_memory()
        torch.manual_seed(derive_seed(config.seed, "torch"))
        network = QNetwork(config, task.spaces, (code or {}).get("torso"))
        self._held_out = random_observations(task, derive_seed(config.seed, "held out"), HELD_OUT_STATES)
        if config.centre_inputs:
            network.inputs.calibrate(torch.from_numpy(self._held_out))
        self._envs: Environments = (
            AtariEnvironments(task.make_vector(0, 0, 0), config, self._threads[1])
            if task.make_vector
            else GymEnvironments(task, config)
        )
        first = self._envs.start(0)
        masked = first.masks is not None
        self.replay = Replay(config, task.spaces, stack, masked, replay_device)
        self.agent = Agent(config, network, self.replay, device, self._shortcuts, log)
        seed = derive_seed(config.seed, "exploration")
        self._explorer = Explorer(config.num_envs, task.spaces.actions, config.exploration_run, seed)
        table = (task.spaces.states, task.spaces.actions)
        tabulated = masked and task.spaces.kind == "discrete" and math.prod(table) <= LARGEST_MASK_TABLE
        self._offered = np.ones(table, bool) if tabulated else None
        self._remember(np.zeros(config.num_envs, int), first)

        self._closing = contextlib.ExitStack()
        self._closing.callback(self._envs.close)
        self._closing.enter_context(devices.tuned_torch(self._threads[0]))

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        finished: list[Episodes] = []
        while not finished or (self.steps < until and time.monotonic() < deadline):
            q = self.agent.newest_q_values() if self.steps >= self.warmup_steps else None
            actions = self._explorer.choose(q, self._masks, self.epsilon)
            steps = self.steps + int((~self._envs.over).sum())
            self._envs.send(actions)
            if self.steps:  # else replay is empty
                self.agent.catch_up(steps)
            step = self._envs.recv()
            self._remember(actions, step)
            self.steps = steps
            finished.append(step.finished)
        if not self.agent.totals.isfinite().all():
            raise RunError(
                f"The loss became NaN by step {self.steps:,}; any earlier checkpoint is kept. "
                "Train again with a lower --lr, and check that rewards and observations are finite."
            )
        return Episodes(np.concatenate([e.scores for e in finished]), np.concatenate([e.lengths for e in finished]))

    @property
    def updates(self) -> int:
        return self.agent.updates

    @property
    def epsilon(self) -> float:
        config, learning_steps = self._config, self.steps - self.warmup_steps
        if learning_steps < 0:
            return 1.0
        return linear(config.epsilon_start, config.epsilon_end, config.epsilon_steps, learning_steps)

    def metrics(self) -> dict[str, float]:
        updates, loss, q = self.agent.totals.tolist()
        self.agent.totals.zero_()
        metrics = {
            "rollout/exploration_rate": self.epsilon,
            "train/held_out_q": float(self.policy().q_batch(self._held_out).max(1).mean()),
        }
        if updates:
            metrics |= {
                "train/loss": loss / updates,
                "train/mean_q": q / updates,
                "train/n_updates": self.updates,
            }
            metrics["train/learning_rate"] = learning_rate(self._config, self.steps)
        return metrics

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(self._spaces, self.agent.evaluated, self._offered)

    def describe(self) -> dict[str, str]:
        network, device = self.agent.online, self._device
        name = torch.cuda.get_device_name() if device.type == "cuda" else device.type
        threads = f"{self._threads[0]} for torch"
        if isinstance(self._envs, AtariEnvironments):
            threads += f", {self._threads[1]} for the emulator"
        weights = sum(weight.numel() for weight in network.parameters())
        return {
            "Network": f"{torso_name(self._config, network.inputs.shape)} torso, {weights:,} weights",
            "Device": f"{name}, {'bfloat16' if self._shortcuts.half else 'float32'}; threads: {threads}",
            "Memory": f"{gigabytes(self._replay_bytes)} on {self.replay.device.type} "
            f"for a replay of {self._config.replay_size:,} steps",
        }

    def state(self) -> State:
        random = {"cpu": torch.get_rng_state()}
        if self._device.type != "cpu":
            random[self._device.type] = torch.get_device_module(self._device).get_rng_state()
        return {
            "steps": self.steps,
            "updates": self.updates,
            "agent": to_arrays(self.agent.tensors() | {"totals": self.agent.totals}),
            "replay": self.replay.state(),
            "explorer": self._explorer.state(),
            "envs": self._envs.state(),
            "masks": self._masks,
            "held_out": self._held_out,
            "random": to_arrays(random),
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        self.steps, self.agent.updates = state["steps"], state["updates"]
        self._masks, self._held_out = state["masks"], state["held_out"]
        self._offered = policy["offered"].copy() if "offered" in policy else None
        load_into(self.agent.evaluated.state_dict(), policy)
        load_into(self.agent.tensors() | {"totals": self.agent.totals}, state["agent"])
        self.replay.restore(state["replay"])
        self._explorer.restore(state["explorer"])
        torch.manual_seed(derive_seed(self._config.seed, "torch", self.steps))  # for a device new to this run
        torch.set_rng_state(torch.tensor(state["random"]["cpu"]))
        if self._device.type in set(state["random"]) - {"cpu"}:
            torch.get_device_module(self._device).set_rng_state(torch.tensor(state["random"][self._device.type]))
        if self._envs.restore(state["envs"]):
            return True
        self._remember(np.zeros(self._config.num_envs, int), self._envs.start(self.steps + 1))
        return False

    def close(self) -> None:
        self._closing.close()

    def _remember(self, actions: np.ndarray, step: Step) -> None:
        self.replay.add(actions, step)
        self._masks = step.masks
        if self._offered is not None:
            self._offered[self._spaces.state_index(step.frames)] = step.masks

    def _training_bytes(self) -> int:
        """Roughly: networks, gradients and optimiser, and a batch's inputs and outputs."""
        config, spaces = self._config, self._spaces
        if spaces.actions > MOST_ACTIONS:
            raise UserError(f"{spaces.actions:,} actions are too many for a Q-network; the limit is {MOST_ACTIONS:,}.")
        tensors = {} if config.torso == "custom" else blueprint(config, spaces)
        inputs = sum(spaces.sizes) or math.prod(spaces.shape)
        pairs = config.quantiles**2 * (config.returns in ("qr", "iqn"))
        return 6 * sum(tensor.nbytes for tensor in tensors.values()) + 16 * config.batch_size * (inputs + pairs)
