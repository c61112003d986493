seed: 0
total_steps: 1024
num_envs: 8
devices: auto
preset: auto
init_from: null
algo:
  name: ppo
  rollout_steps: 16
  epochs: 4
  minibatches: 4
  lr: 0.05
  lr_schedule: linear
  gamma: 0.97
  gae_lambda: 0.9
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  max_grad_norm: 1.0
  normalize_obs: true
  normalize_returns: true
  network:
    hidden_sizes:
    - 4
    activation: tanh
    memory: none
    memory_size: 64
    initial_std: 0.6
env:
  name: pendulum
  max_steps: null
  engine: auto
  backend: null
comm:
  name: none
eval:
  every: 512
  episodes: 2
checkpoint:
  every: null
  keep: 2
log:
  every: 512
