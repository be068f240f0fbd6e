"""Suggests the right name when a user gives a setting that does not exist."""

from qcade.algorithms import all_settings
from qcade_core.errors import did_you_mean
from qcade_core.settings import flag

STABLE_BASELINES3 = {  # and RL Zoo's
    "learning_rate": "--lr",
    "buffer_size": "--replay-size",
    "learning_starts": "--warmup-steps",
    "tau": "--target-tau",
    "train_freq": "--update-every, in steps for each update",
    "gradient_steps": "--update-every, in steps for each update",
    "target_update_interval": "--target-every",
    "exploration_fraction": "--epsilon-steps, in steps",
    "exploration_initial_eps": "--epsilon-start",
    "exploration_final_eps": "--epsilon-end",
    "n_steps": "--n-step",
    "total_timesteps": "--steps",
    "n_timesteps": "--steps",
    "n_envs": "--num-envs",
    "net_arch": "--mlp-layers and --hidden",
    "policy": "--torso, which is chosen from the observations by default",
    "policy_kwargs": "--mlp-layers, --hidden and --torso",
    "n_quantiles": "--quantiles",
    "eval_freq": "--eval-every",
    "n_eval_episodes": "--eval-episodes",
    "log_interval": "--log-every, in steps",
    "save_freq": "--checkpoint-minutes",
    "tensorboard_log": "--out",
    "log_folder": "--out",
}
CLEANRL = {
    "env_id": "--env",
    "exp_name": "--label",
    "start_e": "--epsilon-start",
    "end_e": "--epsilon-end",
    "train_frequency": "--update-every",
    "target_network_frequency": "--target-every",
    "n_atoms": "--atoms",
}


def setting_hint(name: str) -> str:
    """Returns a sentence, after a space, that names the setting the user probably meant, or "" if none is close."""
    name = name.lstrip("-").replace("-", "_")
    for library, names in (("Stable-Baselines3", STABLE_BASELINES3), ("CleanRL", CLEANRL)):
        if name in names:
            return f" That is {library}'s name. Use {names[name]}."
    return did_you_mean(flag(name), map(flag, all_settings()))
