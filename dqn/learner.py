"""The training loop: act, learn while the environments step, remember."""

import contextlib
import dataclasses
import time

import numpy as np
import torch

from dqn.agent import Agent
from dqn.config import DQNConfig
from dqn.custom import choose_loss
from dqn.envs.frame_stack import FrameStack
from dqn.envs.vector import Step, make_vector_env
from dqn.exploration import EpsilonGreedy
from dqn.fast import devices
from dqn.fast.path import FastPath
from dqn.losses import MunchausenSchedule
from dqn.memory import place_replay
from dqn.networks.q_network import QNetwork, describe_network
from dqn.optimizer import Optimizer, learning_rate
from dqn.policy import NetworkPolicy, mask_table
from dqn.replay.buffer import Replay, replay_bytes
from dqn.soap import in_current_blocks
from dqn.support import SupportFitter
from dqn.tensors import load_into, tensors_of, to_arrays
from qcade_core.learner import Episodes, Log, State, UserCode
from qcade_core.machine import gigabytes
from qcade_core.reward_scale import RewardScale
from qcade_core.schedules import linear
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

FIXED_STATES, CALIBRATION_STATES = 128, 1024
TRACK_EVERY, TRACK_SHARE = 64, 0.1  # updates; and how far the centring then moves
SECONDS_AT_A_TIME = 0.25


class DQNLearner:
    def __init__(self, config: DQNConfig, task: Task, code: UserCode | None = None, log: Log = print) -> None:
        self._config, self._task, code = config, task, code or {}
        self.steps, self.warmup_steps = 0, config.warmup_steps
        self._refill_steps = 0  # without updates, to make up for lost replay
        self._mid_step = False
        self._fixed_states: np.ndarray | None = None  # from the warm-up, to measure progress on
        self._reward_scale = RewardScale()
        self._device = device = devices.choose_device(config.device)
        self._munchausen = MunchausenSchedule(config, device)
        loss_fn = choose_loss(config, code, self._munchausen)
        self._fast = fast = FastPath.choose(config, task, device)
        replay_device = place_replay(config, task, device)
        with contextlib.ExitStack() as opened:
            opened.enter_context(devices.seeded(derive_seed(config.seed, "torch"), device))
            network = QNetwork(config, task.spaces, code.get("torso"))
            optimizer = Optimizer(config, network.to(device), device)
            self.agent = Agent(config, network, optimizer, fast.wrap_loss(loss_fn), fast.forward, config.optimism)
            self.replay = Replay(config, task, config.num_envs, config.gamma, replay_device)
            self._stack = FrameStack(task, config.num_envs, device)
            fast.capture(self.agent, self.replay, self._stack)

            seed = derive_seed(config.seed, "exploration")
            self._exploration = EpsilonGreedy(config.num_envs, task.spaces.actions, config.exploration_run, seed)
            self._support = SupportFitter(config, self.agent, self.replay, log) if config.returns == "c51" else None
            self._mask_table = mask_table(task)
            self._envs = make_vector_env(task, config.num_envs, fast.emulator_threads, config.seed)
            opened.callback(self._envs.close)
            self._begin_episodes(clock=0)
            opened.enter_context(devices.tuned_torch(fast.torch_threads))
            self._opened = opened.pop_all()

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        finished: list[Episodes] = []
        while not finished or (self.steps < until and time.monotonic() < deadline):
            self._fade_exploration()
            if self.steps >= self.warmup_steps and self._fixed_states is None:
                self._end_warm_up()
            actions = self._exploration.choose(self.action_values, self._action_masks, self.epsilon)
            steps = self.steps + int((~self._envs.done).sum())
            self._mid_step = True
            self._envs.send(actions)
            if self.steps:  # else replay is empty
                self._run_due_updates(steps)
            step = self._envs.recv()
            self._remember(actions, step)
            self.steps, self._mid_step = steps, False
            finished.append(step.finished)
        self.agent.metrics.require_finite(self.steps)
        return Episodes.concatenate(finished)

    def action_values(self) -> np.ndarray:
        """[environments, A], for the current observations."""
        return self.agent.action_values(self._stack.observations).cpu().numpy()

    def _fade_exploration(self) -> None:
        config = self._config
        if config.optimism_steps and self.agent.optimism is not None:
            self.agent.optimism.fill_(linear(config.optimism, 0, config.optimism_steps, self.steps))
        if 0 < config.exploration_run_steps <= self.steps:
            self._exploration.hold_for(1)

    def _run_due_updates(self, step: int) -> None:
        config, agent = self._config, self.agent
        due = int((step - config.warmup_steps - self._refill_steps) / config.update_every)
        if self._support and due > 0:
            self._support.check()
        if due > agent.updates:
            agent.optimizer.set_step(step)
            self.replay.set_schedules(step)
            self._munchausen.set_step(step)
        while agent.updates < due:
            agent.learn_from(self.replay)
            agent.finish_update()
            if config.track_inputs and config.centre_inputs and agent.updates % TRACK_EVERY == 0:
                observations = self.replay.spread_observations(CALIBRATION_STATES).to(self._device)
                agent.online_network.inputs.track(observations, TRACK_SHARE)

    def _remember(self, actions: np.ndarray, step: Step) -> None:
        rewards = self._in_own_unit(step.rewards) if self._config.scale_rewards else step.rewards
        self.replay.add(actions, rewards, step.terminated, step.is_transition, step.frames, step.action_masks)
        self._stack.push(torch.from_numpy(step.frames), torch.from_numpy(step.is_transition))
        self._action_masks = step.action_masks
        if self._mask_table is not None and step.action_masks is not None:
            live = ~self._envs.done
            self._mask_table[self._task.spaces.state_index(step.frames[live])] = step.action_masks[live]

    def _in_own_unit(self, rewards: np.ndarray) -> np.ndarray:
        """Where these rewards change the unit, replay and what has been learned change with it."""
        if (factor := self._reward_scale.update(rewards)) != 1:
            self.replay.rescale_rewards(factor)
            if self.updates or self._config.init_from:
                for network in self._networks():
                    network.head.rescale(factor)
        return rewards / self._reward_scale.divisor

    def _end_warm_up(self) -> None:
        self._fixed_states = self.replay.spread_observations(FIXED_STATES).cpu().numpy()
        if self._config.centre_inputs and not self._config.init_from:
            images = self._task.spaces.images
            observations = self.replay.spread_observations(FIXED_STATES if images else CALIBRATION_STATES)
            for network in self._networks():
                network.inputs.calibrate(observations.to(self._device))

    def _networks(self) -> set[QNetwork]:
        return {self.agent.online_network, self.agent.target_network, self.agent.ema_network}

    def _begin_episodes(self, clock: int) -> None:
        self._remember(np.zeros(self._config.num_envs, int), self._envs.reset(clock))

    @property
    def updates(self) -> int:
        return self.agent.updates

    @property
    def epsilon(self) -> float:
        if self.steps < self.warmup_steps and not self._config.init_from:
            return 1.0
        return self._config.epsilon(max(0, self.steps - self.warmup_steps))

    def metrics(self) -> dict[str, float]:
        train = self.agent.metrics.pop()
        if train:
            train |= {"n_updates": self.updates, "learning_rate": learning_rate(self._config, self.steps)}
        if "mean_q" in train:
            train["mean_q"] *= self._reward_scale.divisor
        if self._fixed_states is not None:
            train["held_out_q"] = float(self.policy().q_batch(self._fixed_states).max(1).mean())
        return {"rollout/exploration_rate": self.epsilon} | {f"train/{name}": value for name, value in train.items()}

    def policy(self) -> NetworkPolicy:
        network, unit = self.agent.ema_network, self._reward_scale.unit
        return NetworkPolicy(self._task.spaces, network, self._mask_table, unit, self._config.sparse_pixels)

    def describe(self) -> dict[str, str]:
        config = self._config
        replay = gigabytes(replay_bytes(config.replay_size, self._task, config.num_envs))
        return {
            "Network": describe_network(config, self.agent.online_network),
            "Device": self._fast.description,
            "Memory": f"{replay} on {self.replay.device.type} for a replay of {config.replay_size:,} steps",
        }

    def state(self) -> State:
        return {
            "steps": self.steps,
            "updates": self.updates,
            "refill_steps": self._refill_steps,
            "mid_step": self._mid_step,
            "agent": to_arrays(self.agent.tensors() | {"totals": self.agent.metrics.sums}),
            "metric_names": self.agent.metrics.names,
            "replay": self.replay.state(),
            "explorer": self._exploration.state(),
            "envs": self._envs.state(),
            "masks": self._action_masks,
            "held_out": self._fixed_states,
            "reward_scale": dataclasses.asdict(self._reward_scale),
            "random": devices.random_state(self._device),
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        config, agent = self._config, self.agent
        self.steps, agent.updates, self._refill_steps = state["steps"], state["updates"], state.get("refill_steps", 0)
        self._action_masks, self._fixed_states = state["masks"], state["held_out"]
        self._mask_table = policy["offered"].copy() if "offered" in policy else self._mask_table
        self._reward_scale = RewardScale(**state.get("reward_scale", {}))
        load_into(tensors_of(agent.ema_network), policy)
        load_into(agent.tensors(), in_current_blocks(state["agent"]))
        agent.metrics.restore(state["agent"]["totals"], state.get("metric_names"))
        self._exploration.restore(state["explorer"])
        devices.restore_random_state(state["random"], self._device, derive_seed(config.seed, "torch", self.steps))
        replay_is_whole = self.replay.restore(state["replay"])
        if not replay_is_whole:  # updates on a few transitions would wreck the weights
            wanted = min(self.steps, config.replay_size, max(config.warmup_steps, 2 * config.num_envs))
            self._refill_steps += max(0, wanted - len(self.replay))
        if self._envs.restore(state["envs"]) and replay_is_whole and not state.get("mid_step"):
            self._stack.observations.copy_(self.replay.newest_observations())
            return True
        self._begin_episodes(clock=self.steps + 1)
        return False

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        for network in self._networks():
            load_into(tensors_of(network), policy)
        self._reward_scale.unit = float(policy.get("reward_unit", 1)) if self._config.scale_rewards else 0
        if "reward_unit" in policy and not self._config.scale_rewards:
            for network in self._networks():
                network.head.rescale(float(policy["reward_unit"]))

    def close(self) -> None:
        self._opened.close()
