"""The DQN's training loop: act, learn while the environments step, and store what happened."""

import contextlib
import dataclasses
import functools
import time

import numpy as np
import torch
from torch import Tensor

from dqn import schedules
from dqn.config import DQNConfig
from dqn.envs.frame_stack import FrameStack
from dqn.envs.vector import Step, make_vector_env
from dqn.exploration import EpsilonGreedy
from dqn.fast.path import Workload
from dqn.networks.network import q_network
from dqn.policy import NetworkPolicy, mask_table
from dqn.q_update import QUpdate
from dqn.recurrent import ActingMemory
from dqn.replay.buffer import Replay, replay_bytes
from dqn.replay.sequences import SequenceReplay
from dqn.sizing import place_replay
from dqn.support import SupportFitter
from dqn.trainer import Trainer
from dqn.user_code import checked_bonus
from qcade_core.learner import SECONDS_AT_A_TIME, Episodes, Log, State, UserCode
from qcade_core.machine import gigabytes
from qcade_core.reward_scale import RewardScale
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

FIXED_STATES, CALIBRATION_STATES = 128, 1024
TRACK_EVERY = 64  # updates between moves of the inputs' centring


class DQNLearner:
    """Plays ε-greedily in several environments, and trains a Q-network on a replay buffer of their steps."""

    def __init__(self, config: DQNConfig, task: Task, code: UserCode | None = None, log: Log = print) -> None:
        self._config, self._task, code = config, task, code or {}
        self.steps, self.warmup_steps = 0, config.warmup_steps
        self._refill_steps = 0  # without updates, to make up for lost replay
        self._episodes, self._mid_step = 0, False
        self._explored_from = 0  # the step at which the exploration schedules last began
        self._first_scores: list[float] = []  # two different ones at most
        self._fixed_states: np.ndarray | None = None  # from the warm-up, to measure progress on
        self._reward_scale = RewardScale()
        self._mask_table = mask_table(task)
        self._exploration_run, self._n_step = schedules.exploration_run(config), schedules.n_step(config)
        self._exploration = EpsilonGreedy(
            config.num_envs, task.spaces.action.count, derive_seed(config.seed, "exploration")
        )
        replay_device = place_replay(config, task)
        build = functools.partial(q_network, config, task.spaces, code.get("torso"))
        workload = Workload(config.num_envs, config.batch_size / config.update_every)
        with contextlib.ExitStack() as opened:
            self.trainer = trainer = Trainer(config, task, code, build, workload, config.weight_copies)
            opened.callback(trainer.close)
            self._bonus = checked_bonus(code, trainer.untrained_check("bonus_fn")) if config.bonus_fn else None
            capture_writes = trainer.capture if replay_device == trainer.device else None
            replay_type = SequenceReplay if config.memory else Replay
            self.replay = replay_type(config, task, config.num_envs, replay_device, capture_writes)
            self.update = QUpdate(config, trainer, self.replay, code)
            self._support = SupportFitter(config, trainer, self.replay, log) if config.returns == "c51" else None
            self._stack = FrameStack(task, config.num_envs, trainer.device)
            self._push_frames = trainer.capture(self._stack.push, changes=[self._stack.observations])
            self._memory = None
            if config.memory:
                self._memory = ActingMemory(trainer.online_network, config.num_envs, trainer.device)
            self._act = trainer.capture(self._values_to_act_on)
            optimism = torch.tensor(config.optimism, device=trainer.device)
            self._optimism = self.update.schedules.follow(schedules.optimism(config), optimism)
            self._envs = make_vector_env(task, config.num_envs, trainer.fast.emulator_threads, config.seed)
            opened.callback(self._envs.close)
            self._begin_episodes(clock=0)
            self._opened = opened.pop_all()

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        finished: list[Episodes] = []
        while not finished or (self.steps < until and time.monotonic() < deadline):
            if self.steps >= self.warmup_steps and self._fixed_states is None:
                self._end_warm_up()
            if self._config.explore_again and len(self._first_scores) == 1:
                self._explore_again_if_due()
            longest_run = int(self._exploration_run(self.steps - self._explored_from))
            with self.trainer.fast.emulators_cores():
                # A memory must see every step, even one where all the environments explore.
                values = self.action_values().copy if self._memory else self.action_values
                actions = self._exploration.choose(values, self._action_masks, self.epsilon, longest_run)
            steps = self.steps + int((~self._envs.done).sum())
            self._mid_step = True
            self._envs.send(actions)
            self.update.set_step(steps)
            self._fit_to_episodes()
            if self.steps:  # else replay is empty
                self._run_due_updates(steps)
            step = self._envs.recv()
            self._remember(actions, step)
            self.steps, self._mid_step = steps, False
            self._episodes += len(step.finished.scores)
            if len(self._first_scores) < 2:
                self._first_scores = sorted({*self._first_scores, *step.finished.scores.tolist()})[:2]
            finished.append(step.finished)
        self.trainer.require_finite(self.steps)
        return Episodes.concatenate(finished)

    def action_values(self) -> np.ndarray:
        """Returns the values [environments, A] that the greedy actions are chosen by, for the current observations."""
        return self._act(self._stack.observations).cpu().numpy().copy()

    @torch.no_grad()
    def _values_to_act_on(self, observations: Tensor) -> Tensor:
        """Returns Q plus optimism × the return's standard deviation. Optimism falls to 0 in the last environment."""
        prediction = (self._memory.predict if self._memory else self.trainer.online_network)(observations)
        if not self._config.optimism:
            return prediction.q
        optimism = self._optimism * torch.linspace(1, 0, len(observations), device=observations.device)
        return prediction.q + optimism[:, None] * prediction.distribution().std()

    def _explore_again_if_due(self) -> None:
        """With one score for every episode there is nothing to learn from, and a low ε would seldom find more."""
        config = self._config
        if self.steps - self._explored_from >= max(
            config.warmup_steps + config.epsilon_steps, config.exploration_run_steps
        ):
            self._explored_from = self.steps

    def _fit_to_episodes(self) -> None:
        """Shortens what replay samples where episodes are short. There a long return would only add noise."""
        mean_length = self.steps / (self._episodes + 1)
        if isinstance(self.replay, SequenceReplay):
            self.replay.fit_to_episodes(mean_length)
        if self._config.n_step_share:
            longest = max(1, round(self._config.n_step_share * mean_length))
            self.update.sampling.n_step.fill_(min(longest, round(self._n_step(self.steps))))

    def _run_due_updates(self, step: int) -> None:
        config, trainer = self._config, self.trainer
        due = schedules.updates_due(config, step - config.warmup_steps - self._refill_steps)
        if self._support and due > 0:
            self._support.check()
        while trainer.updates < due:
            self.update()
            if config.track_inputs and config.centre_inputs and trainer.updates % TRACK_EVERY == 0:
                observations = self.replay.spread_observations(CALIBRATION_STATES).to(trainer.device)
                trainer.online_network.inputs.track(observations)

    def _remember(self, actions: np.ndarray, step: Step) -> None:
        before = self._stack.observations.clone() if self._bonus else None
        self._push_frames(torch.from_numpy(step.frames), torch.from_numpy(step.is_transition))
        rewards = step.rewards if before is None else step.rewards + self._bonuses(before, actions, step.is_transition)
        if self._config.scale_rewards:
            rewards = self._in_own_unit(rewards)
        flags = self._exploration.explored, step.turn_passes
        self.replay.add(actions, rewards, step.terminated, step.is_transition, step.frames, step.action_masks, *flags)
        if self._memory and isinstance(self.replay, SequenceReplay):
            self._memory.advance(actions, rewards, step.is_transition)
            self.replay.add_states(self._memory.states, step.is_transition)
        self._action_masks = step.action_masks
        if self._mask_table is not None and step.action_masks is not None:
            live = ~self._envs.done
            self._mask_table[self._task.spaces.observation.state_index(step.frames[live])] = step.action_masks[live]

    def _bonuses(self, before: Tensor, actions: np.ndarray, is_transition: np.ndarray) -> np.ndarray:
        """Returns the user's exploration bonus for each environment, and 0 where the step only reset it."""
        bonuses = np.zeros(len(actions))
        if self._bonus and is_transition.any():
            rows = torch.from_numpy(np.flatnonzero(is_transition)).to(before.device)
            taken = torch.from_numpy(actions).to(before.device)
            bonuses[is_transition] = self._bonus(before[rows], taken[rows], self._stack.observations[rows])
        return bonuses

    def _in_own_unit(self, rewards: np.ndarray) -> np.ndarray:
        """Divides rewards by their typical size so far. If that size changes, replay and the networks are rescaled."""
        factor = self._reward_scale.update(rewards)
        if factor != 1:
            self.replay.rescale_rewards(factor)
            if self.updates or self._config.init_from:
                for network in self.trainer.networks:
                    network.head.rescale(factor)
        return rewards / self._reward_scale.divisor

    def _end_warm_up(self) -> None:
        self._fixed_states = self.replay.spread_observations(FIXED_STATES).cpu().numpy()
        if self._config.centre_inputs and not self._config.init_from:
            images = self._task.spaces.observation.images
            observations = self.replay.spread_observations(FIXED_STATES if images else CALIBRATION_STATES)
            for network in self.trainer.networks:
                network.inputs.calibrate(observations.to(self.trainer.device))

    def _begin_episodes(self, clock: int) -> None:
        self._remember(np.zeros(self._config.num_envs, int), self._envs.reset(clock))

    @property
    def updates(self) -> int:
        return self.trainer.updates

    @property
    def epsilon(self) -> float:
        if self.steps < self.warmup_steps and not self._config.init_from:
            return 1.0
        return self._config.epsilon(max(0, self.steps - self._explored_from - self.warmup_steps))

    def metrics(self) -> dict[str, float]:
        metrics = {"rollout/exploration_rate": self.epsilon}
        metrics |= self.trainer.metrics(self.steps, self._reward_scale.divisor)
        if self._fixed_states is not None and not self._memory:
            metrics["train/held_out_q"] = float(self.policy().q_batch(self._fixed_states).max(1).mean())
        return metrics

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(
            self._task.spaces, self.trainer.policy_network(), self._mask_table, self._reward_scale.unit
        )

    def describe(self) -> dict[str, str]:
        config = self._config
        size = gigabytes(replay_bytes(config.replay_size, self._task, config.num_envs))
        memory = f"{size} on {self.replay.device.type} for a replay of {config.replay_size:,} steps"
        return self.trainer.describe() | {"Memory": memory}

    def state(self) -> State:
        return self.trainer.state(self._memory.tensors() if self._memory else None) | {
            "steps": self.steps,
            "episodes": self._episodes,
            "explored_from": self._explored_from,
            "first_scores": self._first_scores,
            "refill_steps": self._refill_steps,
            "mid_step": self._mid_step,
            "replay": self.replay.state(),
            "explorer": self._exploration.state(),
            "envs": self._envs.state(),
            "masks": self._action_masks,
            "held_out": self._fixed_states,
            "reward_scale": dataclasses.asdict(self._reward_scale),
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        config = self._config
        self.steps, self._refill_steps = state["steps"], state.get("refill_steps", 0)
        self._episodes = state.get("episodes", 0)
        self._explored_from, self._first_scores = state.get("explored_from", 0), state.get("first_scores", [])
        self._action_masks, self._fixed_states = state["masks"], state["held_out"]
        self._mask_table = policy["offered"].copy() if "offered" in policy else self._mask_table
        self._reward_scale = RewardScale(**state.get("reward_scale", {}))
        self.trainer.restore(state, policy, self._memory.tensors() if self._memory else None)
        self.update.set_step(self.steps)
        self._exploration.restore(state["explorer"])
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
        self.trainer.start_from(policy)
        self._reward_scale.unit = float(policy.get("reward_unit", 1)) if self._config.scale_rewards else 0
        if "reward_unit" in policy and not self._config.scale_rewards:
            for network in self.trainer.networks:
                network.head.rescale(float(policy["reward_unit"]))

    def close(self) -> None:
        self._opened.close()
