"""The settings' names in Stable-Baselines3, CleanRL, Brax, RLlib, RSL-RL and PureJaxRL."""

from collections.abc import Collection

SYNONYMS = {
    "total_steps": "total_timesteps num_timesteps n_timesteps timesteps max_timesteps",
    "num_envs": "n_envs num_env nenvs num_environments",
    "num_seeds": "n_seeds",
    "env": "env_id env_name task",
    "algo": "algorithm alg agent",
    "run_dir": "log_dir logdir output_dir save_dir tensorboard_log",
    "env.max_steps": "episode_length max_episode_steps max_episode_length time_limit",
    "eval.every": "eval_freq eval_frequency eval_interval",
    "eval.episodes": "n_eval_episodes num_eval_episodes num_eval_envs eval_episodes",
    "checkpoint.every": "save_freq save_interval checkpoint_freq checkpoint_interval",
    "log.every": "log_interval log_freq",
    "log.wandb": "track use_wandb",
    "log.wandb_project": "wandb_project_name",
    "algo.lr": "learning_rate actor_lr policy_lr",
    "algo.critic_lr": "q_lr vf_lr critic_learning_rate",
    "algo.lr_schedule": "anneal_lr schedule",
    "algo.gamma": "discount discounting discount_factor",
    "algo.rollout_steps": "n_steps num_steps unroll_length rollout_length num_steps_per_env "
    "rollout_fragment_length train_freq",
    "algo.normalize_obs": "norm_obs normalize_observations empirical_normalization",
    "algo.normalize_returns": "norm_reward normalize_reward normalize_value",
    "algo.gae_lambda": "lam lambda lambda_ gae",
    "algo.entropy_weight": "ent_coef entropy_coef entropy_coeff entropy_cost",
    "algo.value_weight": "vf_coef value_coef value_loss_coef vf_loss_coeff",
    "algo.epochs": "n_epochs num_epochs update_epochs ppo_epochs num_updates_per_batch "
    "num_learning_epochs num_sgd_iter",
    "algo.minibatches": "num_minibatches num_mini_batches nminibatches minibatch_size "
    "algo.batch_size",
    "algo.clip": "clip_range clip_coef clip_eps clip_param clip_ratio clipping_epsilon",
    "algo.max_grad_norm": "grad_clip clip_grad_norm",
    "algo.network.hidden_sizes": "net_arch hidden_dims hidden_layer_sizes fcnet_hiddens",
    "algo.network.activation": "activation_fn",
    "algo.network.initial_std": "init_noise_std log_std_init",
    "algo.buffer_steps": "buffer_size replay_size max_replay_size",
    "algo.warmup_steps": "learning_starts start_steps min_replay_size",
    "algo.gradient_steps": "grad_updates_per_step",
    "algo.n_steps": "n_step nstep multi_step",
    "algo.initial_temperature": "alpha init_alpha init_temperature",
    "algo.temperature_lr": "alpha_lr",
    "algo.tau": "polyak",
    "algo.actor_delay": "policy_delay policy_frequency",
    "algo.target_noise": "target_policy_noise policy_noise",
    "algo.target_noise_clip": "noise_clip",
    "algo.reward_scale": "reward_scaling",
    "algo.network.noise": "exploration_noise action_noise",
}


def find_setting(name: str, known: Collection[str]) -> str | None:
    """The training setting that another library calls `name`, in any case and under any group.

    `known` lists the settings where `name` was looked up: a whole run's, or one group's.
    """
    spellings = {name.lower(), name.lower().replace("-", "_").rpartition(".")[2]}
    if not any("." in key for key in known):  # Another command's options.
        return None
    for key, synonyms in SYNONYMS.items():
        # Under `algo.`, `known` is the chosen algorithm's, which may lack the setting.
        is_available = key in known or not (key.startswith("algo.") and name.startswith("algo."))
        if is_available and spellings & {*synonyms.split()}:
            return key
    return None
