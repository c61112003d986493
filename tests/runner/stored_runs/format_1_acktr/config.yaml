seed: 0
total_steps: 1024
num_envs: 8
devices: auto
preset: auto
init_from: null
algo:
  name: acktr
  rollout_steps: 16
  lr: 0.25
  lr_schedule: linear
  gamma: 0.99
  gae_lambda: 1.0
  value_weight: 0.5
  entropy_weight: 0.001
  min_entropy_weight: null
  normalize_obs: true
  normalize_returns: true
  network:
    hidden_sizes:
    - 4
    activation: tanh
    torso: auto
    conv_layers: null
    memory: none
    memory_size: 64
    shared: true
    distribution: beta
    initial_std: 0.6
  max_kl: 0.001
  damping: 0.01
  momentum: 0.9
  factor_decay: 0.95
  refresh_every: 10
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
  actions: greedy
checkpoint:
  every: null
  keep: 2
log:
  every: 512
  tensorboard: false
  wandb: false
  wandb_project: jaxrl
