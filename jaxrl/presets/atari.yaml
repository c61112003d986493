# Atari, by task, hardware and algorithm. docs/settings.md has the format.

atari:
  cpu:
    on_policy:
      # The rewards that learners get are already signs.
      total_steps: 10_000_000
      num_envs: 32
      algo:
        entropy_weight: 0.01
        normalize_returns: false
        network:
          hidden_sizes: [256]
          activation: relu
          shared: true
      eval:
        episodes: 16
        actions: sample
    ppo:
      algo:
        rollout_steps: 32
        lr: 2.5e-4
        clip: 0.1
        max_grad_norm: 0.5
    dppo:
      algo:
        rollout_steps: 32
        lr: 2.5e-4
        critic_lr: 2.5e-4
        clip: 0.1
        network:
          shared: false
    a2c:
      algo:
        value_weight: 0.25
    a3c:
      algo:
        rollout_steps: 10
        value_weight: 0.25
        min_entropy_weight: 1e-3
    acktr:
      # Decomposing the dense layer's factor takes as long as several updates.
      algo:
        refresh_every: 40
    dqn:
      total_steps: 10_000_000
      num_envs: 16
      algo:
        # Each step is replayed 8 times on average, as in the paper.
        rollout_steps: 4
        gradient_steps: 8
        batch_size: 64
        buffer_steps: 1_000_000
        warmup_steps: 20_000
        n_steps: 3
        lr: 2.5e-4
        tau: 1
        target_update_interval: 1000
        reward_scale: 1
        max_grad_norm: 10
        final_epsilon: 0.01
        exploration_fraction: 0.05
        network:
          hidden_sizes: [256]
          layer_norm: false
      eval:
        episodes: 16
        actions: sample  # A greedy policy can repeat itself until the time limit.
      checkpoint:
        replay: false  # It has 7 GB.
    pqn:
      # The paper's settings, with the smaller network of the other learners.
      extends: [all, pqn, reference]
      algo:
        lr: 2.5e-4
        lr_schedule: constant
        final_epsilon: 0.001
        network:
          hidden_sizes: [256]
      eval:
        episodes: 16
        actions: sample
  reference:
    dqn:
      algo:
        network:
          conv_layers: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
      checkpoint:
        replay: false
    pqn:
      algo:
        lr: 2.5e-4
        lr_schedule: constant
        final_epsilon: 0.001
        network:
          conv_layers: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
          hidden_sizes: [512]
      eval:
        episodes: 8
