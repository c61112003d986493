# preset=reference: each algorithm's published settings, as a baseline. docs/algorithms.md lists the
# remaining differences, and docs/settings.md has the format.

all:
  reference:
    ppo:
      # Schulman et al. 2017, table 3 (MuJoCo).
      total_steps: 1_000_000
      num_envs: 1
      algo:
        rollout_steps: 2048
        minibatches: 32
        epochs: 10
        lr: 3e-4
        lr_schedule: constant
        gamma: 0.99
        gae_lambda: 0.95
        clip: 0.2
        entropy_weight: 0
        network:
          hidden_sizes: [64, 64]
          initial_std: 1
    dppo: {}  # Its definition has the settings of TianhongDai/distributed-ppo.
    mappo:
      # Yu et al. 2022, for the particle tasks.
      total_steps: 20_000_000
      num_envs: 128
      algo:
        rollout_steps: 25
        minibatches: 1
        epochs: 10
        lr: 7e-4
        lr_schedule: constant
        entropy_weight: 0.01
        max_grad_norm: 10
        backprop_steps: 10
        network:
          hidden_sizes: [64, 64]
          memory: gru
    reinforce: {}  # Its definition has IC3Net's settings.
    a2c: &a2c
      # Mnih et al. 2016, who sample the learning rate. This one is that of OpenAI Baselines.
      total_steps: 10_000_000
      num_envs: 16
      algo: &a2c_algo
        rollout_steps: 5
        lr: 7e-4
        entropy_weight: 0.01
        normalize_obs: false
        normalize_returns: false
    a3c:
      <<: *a2c
      algo:
        <<: *a2c_algo
        num_workers: 16
        min_entropy_weight: null
    acktr:
      # Wu et al. 2017, for Atari.
      total_steps: 10_000_000
      num_envs: 32
      algo:
        rollout_steps: 20
        lr: 0.25
        max_kl: 1e-3
        entropy_weight: 0.01
        normalize_obs: false
        normalize_returns: false
    dqn:
      # Mnih et al. 2015, who trained on Atari only. A step is 4 of its frames.
      total_steps: 50_000_000
      num_envs: 1
      algo:
        rollout_steps: 4
        gradient_steps: 1
        batch_size: 32
        buffer_steps: 1_000_000
        warmup_steps: 50_000
        n_steps: 1
        double_q: false
        update_rule: rmsprop
        lr: 2.5e-4
        lr_schedule: constant
        gamma: 0.99
        tau: 1
        target_update_interval: 2500
        max_td_error: 1
        max_grad_norm: null
        reward_scale: 1
        final_epsilon: 0.1
        exploration_fraction: 0.02
        normalize_obs: false
        network:
          hidden_sizes: [512]
          layer_norm: false
          dueling: false
          eval_epsilon: 0.05
      eval:
        episodes: 30
        actions: sample
    pqn:
      # Gallici et al. 2025, on MinAtar. The task files hold what differs for each task.
      total_steps: 10_000_000
      num_envs: 128
      algo:
        rollout_steps: 32
        epochs: 2
        minibatches: 32
        update_rule: radam
        lr: 5e-4
        lr_schedule: linear
        max_grad_norm: 10
        gamma: 0.99
        q_lambda: 0.65
        reward_scale: 1
        final_epsilon: 0.05
        exploration_fraction: 0.1
        normalize_obs: false
        network:
          hidden_sizes: [128]
          layer_norm: true
          dueling: false
    ddpg:
      # Lillicrap et al. 2016, section 7.
      total_steps: 2_500_000
      num_envs: 1
      algo: &ddpg_algo
        rollout_steps: 1
        gradient_steps: 1
        batch_size: 64
        n_steps: 1
        lr: 1e-4
        critic_lr: 1e-3
        lr_schedule: constant
        gamma: 0.99
        tau: 1e-3
        action_penalty: 0
        network:
          hidden_sizes: [400, 300]
          noise: 0.2
        critic:
          hidden_sizes: [400, 300]
          layer_norm: false
    td3:
      # Fujimoto, van Hoof and Meger 2018, section 6.1.
      total_steps: 1_000_000
      num_envs: 1
      algo:
        <<: *ddpg_algo
        batch_size: 100
        lr: 1e-3
        tau: 5e-3
        normalize_obs: false
        network:
          hidden_sizes: [400, 300]
          noise: 0.1
    maddpg:
      # Lowe et al. 2017, with the sizes of openai/maddpg.
      total_steps: 1_500_000
      num_envs: 4
      algo:
        rollout_steps: 25
        gradient_steps: 1
        batch_size: 1024
        warmup_steps: 25_600
        lr: 0.01
        gamma: 0.95
        tau: 0.01
        max_grad_norm: 0.5
        normalize_obs: false
        network:
          separate_weights: true
        critic:
          linear_in_choices: false
    matd3:
      # The settings of SARNet's authors, for their particle tasks.
      total_steps: 5_000_000
      num_envs: 200
      algo:
        rollout_steps: 10
        gradient_steps: 2
        batch_size: 2560
        warmup_steps: 100_000
        gamma: 0.96
        tau: 0.05
        max_grad_norm: 0.5
        value_penalty: 1e-3
        normalize_obs: false
        network:
          hidden_sizes: [128, 128]
          memory: lstm
          memory_size: 128
        critic:
          hidden_sizes: [256]
          linear_in_choices: false
          memory: gru
          memory_size: 256
      eval:
        episodes: 800
    sac:
      # Haarnoja et al. 2018, table 1. The discrete target entropy is Christodoulou's (2019).
      total_steps: 1_000_000
      num_envs: 1
      algo:
        rollout_steps: 1
        gradient_steps: 1
        batch_size: 256
        n_steps: 1
        actor_delay: 1
        lr: 3e-4
        lr_schedule: constant
        gamma: 0.99
        tau: 5e-3
        initial_temperature: 1
        target_entropy: -1
        target_entropy_fraction: 0.98
        normalize_obs: false
        normalize_rewards: false
        network:
          hidden_sizes: [256, 256]
        critic:
          hidden_sizes: [256, 256]
          layer_norm: false
    flashsac:
      # Kim, Lee et al. 2026, for Gymnasium.
      total_steps: 1_000_000
      num_envs: 1
      algo:
        rollout_steps: 1
        gradient_steps: 1
        batch_size: 512
        n_steps: 1
        lr: 3e-4
        lr_schedule: cosine_to_half
        gamma: 0.99
        tau: 0.01
        initial_temperature: 0.01
        target_entropy: -0.48
        normalize_obs: false
        network:
          width: 128
          blocks: 2
          expansion: 4
        critic:
          width: 256
          blocks: 2
          expansion: 4
          atoms: 101

atari:
  reference:
    on_policy:
      # The network of Mnih et al. 2016.
      algo:
        normalize_returns: false
        network:
          hidden_sizes: [256]
          activation: relu
          shared: true
      eval:
        episodes: 16
        actions: sample
    dppo: &separate_critic
      algo:
        network:
          shared: false
    mappo: *separate_critic
    ppo:
      # Schulman et al. 2017, table 5.
      total_steps: 10_000_000
      num_envs: 8
      algo:
        rollout_steps: 128
        minibatches: 4
        epochs: 3
        lr: 2.5e-4
        lr_schedule: linear
        clip: 0.1
        value_weight: 1
        entropy_weight: 0.01
