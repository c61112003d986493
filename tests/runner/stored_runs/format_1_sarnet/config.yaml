seed: 0
total_steps: 1024
num_envs: 8
devices: 1
preset: auto
init_from: null
algo:
  name: mappo
  rollout_steps: 16
  lr: 0.0022
  lr_schedule: linear
  gamma: 0.93
  gae_lambda: 0.5
  value_weight: 0.5
  entropy_weight: 0.2
  min_entropy_weight: 0.01
  normalize_obs: true
  normalize_returns: true
  returns: team
  backprop_steps: null
  network:
    hidden_sizes:
    - 4
    - 4
    activation: relu
    torso: auto
    conv_layers: null
    memory: none
    memory_size: 64
    shared: false
    separate_weights: false
    central_critic: true
    distribution: gaussian
    initial_std: 0.6
  epochs: 2
  minibatches: 4
  clip: 0.2
  max_grad_norm: 1.0
  critic_lr: null
  critic_epochs: null
env:
  name: traffic_junction
  max_steps: null
  engine: auto
  backend: null
  num_agents: 2
  level: null
  vision: null
  add_rate: null
  curriculum: null
comm:
  name: sarnet
  size: 2
  delay: 1
  dropout: 0.15
  scores: learned
  recall: inside
  rewrite_from_memory: false
  keys_from_memory: false
  rectify: false
  memory_limit: 10.0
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
