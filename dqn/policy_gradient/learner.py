"""The policy gradient's loop: play a rollout, then make the actions that did better than expected likelier."""

import contextlib
import time

import numpy as np
import torch
from torch import Tensor

from dqn.envs.frame_stack import FrameStack
from dqn.envs.vector import Step, make_vector_env
from dqn.gradient_descent import GradientDescent
from dqn.learner import SECONDS_AT_A_TIME, TRACK_SHARE
from dqn.policy import NetworkPolicy, mask_table
from dqn.policy_gradient.config import PolicyGradientConfig, rollout_bytes
from dqn.policy_gradient.losses import Samples, actor_and_critic, policy_gradient_loss
from dqn.policy_gradient.rollout import Rollout
from dqn.softmax import SoftmaxPolicy
from dqn.tensors import load_into, tensors_of
from qcade_core.errors import UserError
from qcade_core.learner import Episodes, Log, State, UserCode
from qcade_core.machine import available_memory, gigabytes, usable_cores
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

MOST_CENTRED_ON = 1_024  # observations


class PolicyGradientLearner:
    warmup_steps = 0

    def __init__(self, config: PolicyGradientConfig, task: Task, code: UserCode, log: Log) -> None:
        if (size := rollout_bytes(config, task)) > (free := available_memory()):
            raise UserError(f"A rollout needs {gigabytes(size)}, and {gigabytes(free)} is free. Lower --rollout-steps.")
        if config.steps and config.steps < (first := config.num_envs * config.rollout_steps):
            log(f"Warning: this run will not learn, as its first rollout takes {first:,} steps. Raise --steps.")
        self._config, self._task, self.steps, self._mid_step = config, task, 0, False
        self._random = np.random.default_rng(derive_seed(config.seed, "exploration"))
        self._rollout = Rollout(task.spaces, config.rollout_steps, config.num_envs, config.gamma, config.gae_lambda)
        self._stack = FrameStack(task, config.num_envs, torch.device("cpu"))
        self._mask_table = mask_table(task)
        with contextlib.ExitStack() as opened:
            descent = GradientDescent(config.as_dqn(), task, code, self._loss)
            self._descent = opened.enter_context(contextlib.closing(descent))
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
        self._descent.require_finite(self.steps)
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
        is_first = not (self.updates or config.init_from)  # its policy is about uniform, however inputs are centred
        spread_out = samples.observations.numpy()[:: 1 + len(samples.actions) // MOST_CENTRED_ON]
        self._descent.centre_on(spread_out, 1 if is_first else TRACK_SHARE)
        size = config.num_envs * config.rollout_steps
        batches = max(1, round(size / config.batch_size))
        for _ in range(config.epochs if len(transitions) else 0):
            # A few transitions come twice, in place of the steps that only reset, so that batches keep their shape.
            order = np.resize(self._random.permutation(transitions), (batches, size // batches))
            for chosen in torch.from_numpy(order):
                self._descent.learn(self.steps, *(column.index_select(0, chosen) for column in samples))
        self._descent.require_finite(self.steps)  # before NaN probabilities choose an action

    def _loss(self, outputs: Tensor, *batch: Tensor) -> dict[str, Tensor]:
        config = self._config
        return policy_gradient_loss(Samples(*batch), outputs, config.clip, config.value_weight, config.entropy_weight)

    def _predict(self) -> tuple[np.ndarray, np.ndarray]:
        """log π [environments, A] and V [environments], of the current observations."""
        outputs = self._descent.outputs(self._stack.observations)
        log_policy, values = actor_and_critic(outputs, torch.from_numpy(self._action_masks))
        return log_policy.numpy(), values.numpy()

    def _observe(self, step: Step) -> None:
        self._stack.push(torch.from_numpy(step.frames), torch.from_numpy(step.is_transition))
        all_legal = np.ones((len(step.frames), self._task.spaces.actions), bool)
        self._action_masks = all_legal if step.action_masks is None else step.action_masks
        if self._mask_table is not None:
            live = ~self._envs.done  # the mask at an episode's end may allow nothing
            self._mask_table[self._task.spaces.state_index(step.frames[live])] = self._action_masks[live]

    @property
    def updates(self) -> int:
        return self._descent.updates

    def metrics(self) -> dict[str, float]:
        return self._descent.metrics(self.steps)

    def policy(self) -> SoftmaxPolicy:
        return SoftmaxPolicy(
            NetworkPolicy(self._task.spaces, self._descent.network, self._mask_table, sparse=self._config.sparse_pixels)
        )

    def describe(self) -> dict[str, str]:
        return self._descent.describe()

    def state(self) -> State:
        return {
            "steps": self.steps,
            "mid_step": self._mid_step,
            "descent": self._descent.state(),
            "rollout": self._rollout.state(),
            "envs": self._envs.state(),
            "observations": self._stack.observations.numpy(),
            "masks": self._action_masks,
            "random": self._random.bit_generator.state,
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        self.steps, self._action_masks = state["steps"], state["masks"].copy()
        self._mask_table = policy["offered"].copy() if "offered" in policy else None
        self._descent.restore(state["descent"])
        self._rollout.restore(state["rollout"])
        self._random.bit_generator.state = state["random"]
        if self._envs.restore(state["envs"]) and not state["mid_step"]:
            self._stack.observations.numpy()[...] = state["observations"]
            return True
        self._rollout.length = 0  # its episodes do not go on
        self._observe(self._envs.reset(clock=self.steps + 1))
        return False

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        load_into(tensors_of(self._descent.network), policy)

    def close(self) -> None:
        self._opened.close()
