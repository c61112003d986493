"""Tasks on a MuJoCo model: Gymnasium's, and the user's.

robot          `Robot`, the declaration of a task
physics        the state that its functions read
functions      calls those functions, and checks their results
gymnasium_v5   Gymnasium's tasks, each as a `Robot`
task           a `Robot` behind the environment protocol
models         loads a model, and names its elements
start_state    checks the fields that `start` and `update` set
randomization  the model's fields that differ between episodes
translation    `travels`
simulator      runs an engine on a `Physics`
engines/       lanes, warp, mujoco and vmap
mjx_patches    MJX's step, patched to give C MuJoCo's results
selection      takes the fastest engine that is right for a model, by:
  compatibility  what MJX is known to lack, with `unread_fields`
  verification   a comparison with C MuJoCo
"""
