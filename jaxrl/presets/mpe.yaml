# JaxMARL's particle scenarios, by task, hardware and algorithm. docs/settings.md has the format.

mpe:
  cpu:
    on_policy:
      total_steps: 6_000_000
      algo:
        rollout_steps: 26
        gamma: 0.9
        entropy_weight: 0.02
        network:
          activation: relu
          separate_weights: true
      eval:
        episodes: 512
    off_policy:
      total_steps: 1_500_000
      num_envs: 32
      algo:
        rollout_steps: 26
        gradient_steps: 16
        batch_size: 208
        buffer_steps: 200_000
        lr: 6e-3
        lr_schedule: linear
        gamma: 0.9
        tau: 0.05
        action_penalty: 1e-2
        network:
          activation: swish
          separate_weights: true
        critic:
          activation: swish
      eval:
        episodes: 512
    ppo:
      algo:
        epochs: 2
        lr: 2.5e-3
        gae_lambda: 0.6
    mappo:
      extends: [mpe, ppo]
    dqn: &separate_weights
      algo:
        network:
          separate_weights: true
    pqn: *separate_weights
    acktr:
      algo:
        network:
          separate_weights: false

mpe/simple_speaker_listener:
  cpu:
    off_policy:
      algo:
        gamma: 0.8
        action_penalty: 3e-4  # Rewards near the goal are tiny, and more would outweigh them.

mpe/simple_spread:
  cpu:
    on_policy:
      algo:
        network:
          separate_weights: false
    off_policy:
      total_steps: 2_000_000
      algo:
        network:
          separate_weights: false
        critic:
          separate_weights: false
