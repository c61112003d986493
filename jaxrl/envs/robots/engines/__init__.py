"""The physics engines. Each is an `interface.Engine`.

interface     the fields that go in and come out
jax_mjx       MJX, as one lanes kernel or under `jax.vmap`
mujoco_c      C MuJoCo, called from the compiled program
mujoco_batch  its thread pool on the host
warp_mjx      MuJoCo Warp, with `warp_buffers` for its sizes and `warp_patches` for its fixes
"""
