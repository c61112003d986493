# The particle tasks, by task, hardware and algorithm. docs/settings.md has the format.

deception:
  cpu:
    on_policy:
      extends: [navigation, on_policy]
      algo:
        network:
          separate_weights: true
    off_policy:
      extends: [navigation, off_policy]
      total_steps: 1_200_000
      algo:
        batch_size: 192
        lr: 4e-3
        gamma: 0.8
        action_penalty: 1e-3
        network:
          hidden_sizes: [64, 64]
        critic:
          hidden_sizes: [64, 64]
          linear_in_choices: false
      eval:
        episodes: 512
    acktr:
      extends: [mpe, acktr]
    dqn: &separate_weights
      algo:
        network:
          separate_weights: true
    pqn: *separate_weights
  reference:
    ppo: *separate_weights
    mappo: *separate_weights
    dqn: *separate_weights
    pqn: *separate_weights

navigation:
  cpu:
    on_policy:
      algo:
        gamma: 0.9
    off_policy:
      total_steps: 3_000_000
      num_envs: 32
      algo:
        rollout_steps: 4
        gradient_steps: 2
        batch_size: 96
        buffer_steps: 200_000
        lr: 6e-3
        lr_schedule: linear
        gamma: 0.85
        tau: 0.1
        max_grad_norm: 10
        action_penalty: 2e-2  # With less, the softmax saturates before agents learn to share out.
        network:
          hidden_sizes: [64, 64, 64]
          activation: swish
        critic:
          hidden_sizes: [64, 64, 64]
          activation: swish
          separate_weights: false
      eval:
        episodes: 128

predator_prey:
  cpu:
    on_policy:
      extends: [navigation, on_policy]
      algo:
        network:
          separate_weights: true
    off_policy:
      extends: [navigation, off_policy]
      total_steps: 1_000_000
      algo:
        lr: 3e-3
        gamma: 0.9
        action_penalty: 1e-2
        network:
          hidden_sizes: [64, 64]
        critic:
          hidden_sizes: [64, 64]
    acktr:
      extends: [mpe, acktr]
    dqn: *separate_weights
    pqn: *separate_weights
  reference:
    ppo: *separate_weights
    mappo: *separate_weights
    dqn: *separate_weights
    pqn: *separate_weights
