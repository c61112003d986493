# MinAtar, by task, hardware and algorithm. docs/settings.md has the format.

minatar:
  cpu:
    on_policy:
      total_steps: 5_000_000
      num_envs: 48
      algo:
        rollout_steps: 20
        entropy_weight: 0.02
        normalize_returns: false
        network:
          hidden_sizes: [128]
          activation: relu
      eval:
        episodes: 96
        actions: sample
    ppo:
      # After PureJaxRL's settings.
      total_steps: 10_000_000
      num_envs: 96
      algo:
        rollout_steps: 128
        minibatches: 12
        lr: 5e-3
        gamma: 0.995
        entropy_weight: 0.01
        max_grad_norm: 0.5
        normalize_obs: false
        normalize_returns: true
        network:
          hidden_sizes: [64, 64]
    a2c:
      algo:
        rollout_steps: 5
        lr: 2e-3
        value_weight: 0.19
        entropy_weight: 0.038
        network:
          shared: true
    a3c:
      algo:
        lr: 1e-3
        value_weight: 0.3
        min_entropy_weight: 5e-3
        network:
          shared: true
    acktr:
      algo:
        lr: 0.3
        damping: 4e-3
        entropy_weight: 0.03
        network:
          shared: true
    dqn:
      total_steps: 5_000_000
      algo:
        buffer_steps: 100_000
        lr: 1e-3
        tau: 0.01
        normalize_obs: false  # The first layer then skips the empty cells.
        network:
          hidden_sizes: [128, 128]
      eval:
        episodes: 96
    pqn:
      extends: [all, pqn, reference]
      algo:
        network:
          torso: cnn
      eval:
        episodes: 96
  reference:
    pqn:
      algo:
        network:
          torso: cnn

minatar/breakout:
  cpu:
    ppo:
      algo:
        rollout_steps: 96
        minibatches: 8
        gamma: 0.99
        entropy_weight: 0.04  # Enough to get past the plateaus of score.
        min_entropy_weight: 3e-3
