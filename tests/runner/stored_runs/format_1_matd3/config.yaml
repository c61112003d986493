seed: 0
total_steps: 1024
num_envs: 8
devices: 1
preset: none
init_from: null
algo:
  name: matd3
  rollout_steps: 4
  lr: 0.001
  lr_schedule: constant
  gamma: 0.99
  normalize_obs: true
  critic_lr: null
  gradient_steps: 1
  batch_size: 8
  buffer_steps: 64
  warmup_steps: 32
  tau: 0.01
  twin_critics: true
  actor_delay: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  action_penalty: 0.001
  value_penalty: 0.0
  reward_scale: 1.0
  max_grad_norm: null
  prioritized: true
  priority_exponent: 0.8
  importance_exponent: 0.6
  max_priority: 2.0
  network:
    hidden_sizes:
    - 4
    - 4
    activation: relu
    memory: none
    memory_size: 64
    separate_weights: false
    torso: auto
    conv_layers: null
    noise: 0.1
    temperature: 1.0
  critic:
    hidden_sizes:
    - 4
    activation: relu
    memory: none
    memory_size: 64
    separate_weights: true
    view: central
    linear_in_choices: true
    attention_size: 32
  opponents:
    comm: same
    view: same
env:
  name: deception
  max_steps: null
  engine: auto
  backend: null
  num_agents: 2
  num_opponents: null
  opponents: null
  speech: null
  level: null
  vision: null
  add_rate: null
  curriculum: null
comm:
  name: commnet
  size: 2
  delay: 0
eval:
  every: 512
  episodes: 2
  actions: greedy
checkpoint:
  every: null
  keep: 1
  replay: true
log:
  every: 512
  tensorboard: false
  wandb: false
  wandb_project: jaxrl
