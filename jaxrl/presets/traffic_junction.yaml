# Traffic Junction, by task, hardware and algorithm. docs/settings.md has the format.

traffic_junction:
  cpu:
    on_policy:
      total_steps: 2_000_000
      algo:
        rollout_steps: 10
        gamma: 0.93
        entropy_weight: 0.2
        min_entropy_weight: 0.01
        network:
          hidden_sizes: [64, 64]
          activation: relu
          shared: true
      eval:
        episodes: 512
    off_policy:
      algo:
        buffer_steps: 100_000
        critic:
          separate_weights: false
    ppo:
      algo:
        epochs: 2
        lr: 2.2e-3
        gae_lambda: 0.5
        # With its own returns, a car blocks an entry at no cost to itself, and easy stalls at 95%.
        returns: team
    dppo:
      algo:
        network:
          shared: false
    mappo:
      extends: [traffic_junction, ppo]
      algo:
        network:
          shared: false
    reinforce:
      total_steps: 3_000_000
      num_envs: 48
      algo:
        rollout_steps: 20
        lr: 3e-3
        lr_schedule: linear
        gamma: 0.9
        value_weight: 0.5
        entropy_weight: 0.16
        min_entropy_weight: 0.04
        normalize_obs: true
        normalize_returns: true
        network:
          memory_size: 32

traffic_junction/hard:
  cpu:
    on_policy:
      total_steps: 3_500_000
      algo:
        gamma: 0.98
        entropy_weight: 0.13
        min_entropy_weight: 0.05
        returns: individual
    ppo:
      algo:
        lr: 1e-3
    mappo:
      extends: [traffic_junction/hard, ppo]
    reinforce:
      algo:
        rollout_steps: 60

traffic_junction/medium:
  cpu:
    on_policy:
      total_steps: 2_500_000
      algo:
        gamma: 0.95
        entropy_weight: 0.17
        min_entropy_weight: 0.025
        returns: individual
    reinforce:
      algo:
        rollout_steps: 40
