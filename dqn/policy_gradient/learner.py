"""The policy gradient's loop: play a rollout, then raise the probability of actions with a positive advantage."""

import contextlib
import functools
import time

import numpy as np
import torch

from dqn.envs.frame_stack import FrameStack
from dqn.envs.vector import Step, make_vector_env
from dqn.fast.path import Workload
from dqn.losses import legal
from dqn.networks.network import Network
from dqn.networks.policy_heads import actor_network
from dqn.policy import NetworkPolicy, mask_table
from dqn.policy_gradient.config import PolicyGradientConfig, rollout_bytes
from dqn.policy_gradient.losses import Samples, policy_gradient_loss
from dqn.policy_gradient.rollout import Rollout
from dqn.softmax import SoftmaxPolicy
from dqn.trainer import BatchLoss, Trainer
from qcade_core.errors import UserError
from qcade_core.learner import SECONDS_AT_A_TIME, Episodes, Log, State, UserCode
from qcade_core.machine import available_memory, gigabytes, usable_cores
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

MOST_CENTRED_ON = 1_024  # observations


class PolicyGradientLearner:
    warmup_steps = 0

    def __init__(self, config: PolicyGradientConfig, task: Task, code: UserCode, log: Log) -> None:
        size, free = rollout_bytes(config, task), available_memory()
        if size > free:
            raise UserError(f"A rollout needs {gigabytes(size)}, and {gigabytes(free)} is free. Lower --rollout-steps.")
        first = config.num_envs * config.rollout_steps
        if config.steps and config.steps < first:
            log(f"Warning: this run will not learn, as its first rollout takes {first:,} steps. Raise --steps.")
        self._config, self._task, self.steps, self._mid_step = config, task, 0, False
        self._random = np.random.default_rng(derive_seed(config.seed, "exploration"))
        self._rollout = Rollout(task.spaces, config.rollout_steps, config.num_envs, config.gamma, config.gae_lambda)
        self._stack = FrameStack(task, config.num_envs, torch.device("cpu"))
        self._mask_table = mask_table(task)
        build = functools.partial(actor_network, config, task.spaces, code.get("torso"))
        with contextlib.ExitStack() as opened:
            self.trainer = Trainer(config, task, code, build, Workload(config.num_envs, config.epochs))
            opened.callback(self.trainer.close)
            self._update = self.trainer.updater(self._objective)
            threads = min(config.num_envs, config.cores or usable_cores())  # acting and learning take turns
            envs = make_vector_env(task, config.num_envs, threads, config.seed)
            self._envs = opened.enter_context(contextlib.closing(envs))
            self._observe(envs.reset(clock=0))
            self._opened = opened.pop_all()

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        finished: list[Episodes] = []
        while not finished or (self.steps < until and time.monotonic() < deadline):
            finished.append(self._act())
            if self._rollout.is_full:
                self._learn()
        self.trainer.require_finite(self.steps)
        return Episodes.concatenate(finished)

    def _act(self) -> Episodes:
        log_policy, values = self._predict()
        actions = (log_policy + self._random.gumbel(size=log_policy.shape)).argmax(1)  # a draw from π
        self._mid_step = True
        self._envs.send(actions)
        step = self._envs.recv()
        self._rollout.add(
            observations=self._stack.observations.numpy(),
            action_masks=self._action_masks,
            actions=actions,
            log_probabilities=log_policy[np.arange(len(actions)), actions],
            values=values,
            rewards=step.rewards,
            terminated=step.terminated,
            is_transition=step.is_transition,
        )
        self._observe(step)
        self.steps, self._mid_step = self.steps + int(step.is_transition.sum()), False
        return step.finished

    def _learn(self) -> None:
        config = self._config
        transitions, samples = self._rollout.take(last_values=self._predict()[1])
        if config.centre_inputs:
            self._centre_inputs(samples.observations[:: 1 + len(samples.actions) // MOST_CENTRED_ON])
        self.trainer.set_step(self.steps)
        size = config.num_envs * config.rollout_steps
        batches = max(1, round(size / config.batch_size))
        for _ in range(config.epochs if len(transitions) else 0):
            # A few transitions come twice, in place of the steps that only reset, so that batches keep their shape.
            order = np.resize(self._random.permutation(transitions), (batches, size // batches))
            for chosen in torch.from_numpy(order):
                self._update(Samples(*(column.index_select(0, chosen) for column in samples)))
        self.trainer.require_finite(self.steps)  # before NaN probabilities choose an action

    def _centre_inputs(self, observations: torch.Tensor) -> None:
        inputs, observations = self.trainer.online_network.inputs, observations.to(self.trainer.device)
        if not (self.updates or self._config.init_from):  # the policy is about uniform, however inputs are centred
            inputs.calibrate(observations)
        elif self._config.track_inputs:
            inputs.track(observations)

    def _objective(self, samples: Samples, online: Network, target: Network) -> BatchLoss:
        config, output = self._config, online(samples.observations)
        return policy_gradient_loss(samples, output, config.clip, config.value_weight, config.entropy_weight)

    @torch.no_grad()
    def _predict(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns log π [environments, A] and V [environments] for the current observations."""
        logits, values = self.trainer.online_network(self._stack.observations.to(self.trainer.device))
        log_policy = legal(logits.cpu(), torch.from_numpy(self._action_masks)).log_softmax(1)
        return log_policy.numpy(), values.cpu().numpy()

    def _observe(self, step: Step) -> None:
        self._stack.push(torch.from_numpy(step.frames), torch.from_numpy(step.is_transition))
        all_legal = np.ones((len(step.frames), self._task.spaces.action.count), bool)
        self._action_masks = all_legal if step.action_masks is None else step.action_masks
        if self._mask_table is not None:
            live = ~self._envs.done  # the mask at an episode's end may allow nothing
            self._mask_table[self._task.spaces.observation.state_index(step.frames[live])] = self._action_masks[live]

    @property
    def updates(self) -> int:
        return self.trainer.updates

    def metrics(self) -> dict[str, float]:
        return self.trainer.metrics(self.steps)

    def policy(self) -> SoftmaxPolicy:
        return SoftmaxPolicy(NetworkPolicy(self._task.spaces, self.trainer.policy_network(), self._mask_table))

    def describe(self) -> dict[str, str]:
        return self.trainer.describe()

    def state(self) -> State:
        return {
            "steps": self.steps,
            "mid_step": self._mid_step,
            "descent": self.trainer.state(),
            "rollout": self._rollout.state(),
            "envs": self._envs.state(),
            "observations": self._stack.observations.numpy(),
            "masks": self._action_masks,
            "random": self._random.bit_generator.state,
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        self.steps, self._action_masks = state["steps"], state["masks"].copy()
        self._mask_table = policy["offered"].copy() if "offered" in policy else None
        self.trainer.restore(state["descent"], policy)
        self._rollout.restore(state["rollout"])
        self._random.bit_generator.state = state["random"]
        if self._envs.restore(state["envs"]) and not state["mid_step"]:
            self._stack.observations.numpy()[...] = state["observations"]
            return True
        self._rollout.length = 0  # its episodes do not go on
        self._observe(self._envs.reset(clock=self.steps + 1))
        return False

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        self.trainer.start_from(policy)

    def close(self) -> None:
        self._opened.close()
