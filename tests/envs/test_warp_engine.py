"""The engine on Warp's CPU device. Its kernels compile slowly, so all tests share one model."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

pytest.importorskip("warp")

import jaxrl
from jaxrl.envs.callback_errors import unwrap_callback_errors
from jaxrl.envs.robots import randomization
from jaxrl.envs.robots.engines import warp_buffers
from jaxrl.envs.robots.engines.interface import DERIVED_FIELDS
from jaxrl.envs.robots.engines.mujoco_c import MujocoEngine
from jaxrl.envs.robots.engines.warp_mjx import WarpEngine
from jaxrl.settings.errors import RunError

MJCF = """
<mujoco>
  <option timestep="0.005" integrator="{integrator}"/>
  <size {size}/>
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <body mocap="true" pos="1 0 1"><geom size="0.1" contype="0" conaffinity="0"/></body>
    <body pos="0 0 0.1">
      <freejoint/><geom size="0.1"/><site name="imu"/>
      <body pos="0.3 0 0">
        <joint name="hinge" axis="0 1 0" range="-20 20" damping="0.1"/>
        <geom type="capsule" size="0.1" fromto="0.3 0 0 0.33 0.03 0.2"/>
      </body>
    </body>
  </worldbody>
  <actuator><general joint="hinge" dyntype="filter" dynprm="0.02" ctrlrange="-5 5"/></actuator>
  <sensor><accelerometer site="imu"/></sensor>
</mujoco>"""
WORLD_COUNT, FRAME_COUNT = 12, 3
pytestmark = pytest.mark.slow


def make_model(integrator="Euler", size=""):
    return mujoco.MjModel.from_xml_string(MJCF.format(integrator=integrator, size=size))


@functools.cache
def make_engine(engine_class=WarpEngine, **options):
    return engine_class(make_model(**options), FRAME_COUNT, DERIVED_FIELDS)


@functools.cache
def sample_inputs():
    """Both geoms touch the ground, and every input differs between worlds."""
    model, generator = make_model(), np.random.default_rng(0)

    def sample(mean, spread):
        noise = generator.uniform(-spread, spread, (WORLD_COUNT, *np.shape(mean)))
        return np.float32(mean + noise)

    inputs = {
        "qpos": sample(model.qpos0 - 0.01 * np.eye(model.nq)[2], 0.002),
        "qvel": sample(np.zeros(model.nv), 0.3),
        "qacc_warmstart": sample(np.zeros(model.nv), 1),
        "act": sample([0], 2),
        "ctrl": sample([0], 5),
        "time": sample(1, 1),
        "mocap_pos": sample([[1, 0, 1]], 1),
        "xfrc_applied": sample(np.zeros((model.nbody, 6)), 1),
        "dof_damping": sample(np.full(model.nv, 0.2), 0.1),
    }
    scale_shapes = randomization.get_scale_shapes(model)
    return inputs | {name: sample(np.ones(shape), 0.5) for name, shape in scale_shapes.items()}


def move_up(inputs, worlds):
    """Those worlds then have no contact."""
    return inputs | {"qpos": jnp.asarray(inputs["qpos"]).at[worlds, 2].add(1)}


def assert_fields_close(actual, expected, tolerance=2e-3):
    assert actual.keys() == expected.keys()
    for name, x in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (x.shape, x.dtype), name
        scale = np.abs(x).max(initial=0)
        np.testing.assert_allclose(actual[name], x, 0, tolerance * scale, err_msg=name)


def step_batch(engine, inputs):
    return jax.device_get(jax.jit(jax.vmap(engine.step))(inputs))


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
def test_a_step_agrees_with_c_and_prints_nothing(integrator, capfd):
    actual = step_batch(make_engine(integrator=integrator), sample_inputs())
    assert capfd.readouterr() == ("", "")
    expected = step_batch(make_engine(MujocoEngine, integrator=integrator), sample_inputs())
    assert expected["qfrc_constraint"].any(1).all()
    assert_fields_close(actual, expected)


def test_a_forward_pass_agrees_with_c_where_it_is_needed():
    is_needed = np.arange(WORLD_COUNT) % 2 == 0

    def forward(engine):
        fields = jax.jit(jax.vmap(engine.forward))(sample_inputs(), is_needed)
        return {name: x[is_needed] for name, x in fields.items() if name != "cfrc_ext"}

    assert_fields_close(forward(make_engine()), forward(make_engine(MujocoEngine)))


def test_results_depend_on_neither_the_batching_nor_earlier_calls():
    engine, inputs = make_engine(), sample_inputs()
    inputs = inputs | {"friction_scale": np.full(WORLD_COUNT, 0.7, np.float32)}
    expected = step_batch(engine, inputs)

    def step_world(fields):
        def step(fields, _):
            outputs = engine.step(fields | {"friction_scale": jnp.float32(0.7)})
            return {name: outputs.get(name, x) for name, x in fields.items()}, outputs

        return jax.lax.scan(step, fields, length=2)[1]

    split = jax.tree.map(lambda x: x.reshape(2, 2, 3, *x.shape[1:]), inputs)
    nested = jax.pmap(jax.vmap(jax.vmap(step_world)))(split)
    first, second = (
        {k: np.asarray(x).reshape(WORLD_COUNT, *x.shape[3:])[:, index] for k, x in nested.items()}
        for index in range(2)
    )
    assert_fields_close(first, expected, tolerance=0)
    resumed = {name: first.get(name, x) for name, x in inputs.items()}
    assert_fields_close(second, step_batch(engine, resumed), tolerance=0)

    single = engine.step(jax.tree.map(lambda x: x[5], inputs))
    assert_fields_close(single, jax.tree.map(lambda x: x[5], expected), tolerance=0)


@pytest.mark.parametrize("integrator", ["Euler", "RK4"])
def test_contact_overflow_names_the_edit(integrator):
    engine = make_engine(integrator=integrator, size='nconmax="1"')
    step_batch(engine, move_up(sample_inputs(), slice(6)))  # The worlds share 12 contacts.
    with pytest.raises(Exception, match=r'contact buffer \(nconmax=1\).*<size nconmax="2"/>'):
        step_batch(engine, move_up(sample_inputs(), slice(5)))


def test_constraint_overflow_in_one_world_names_the_edit():
    engine, inputs = make_engine(size='njmax="6"'), move_up(sample_inputs(), slice(1, None))
    message = r'constraint buffer \(njmax=6\).*<size njmax="12"/>'
    with pytest.raises(Exception, match=message):
        step_batch(engine, inputs)
    forward = jax.jit(jax.vmap(engine.forward))
    jax.block_until_ready(forward(inputs, np.arange(WORLD_COUNT) > 0))
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(forward(inputs, np.arange(WORLD_COUNT) == 0))


def test_overflow_on_one_of_two_devices_does_not_block_a_collective(caplog):
    engine, inputs = make_engine(size='njmax="6"'), move_up(sample_inputs(), slice(1, None))

    def run_device(fields):
        outputs = jax.vmap(engine.step)(fields), jax.vmap(engine.forward)(fields, np.ones(6, bool))
        return outputs, jax.lax.pmean(outputs[0]["qvel"], "devices")

    split = jax.tree.map(lambda x: x.reshape(2, 6, *x.shape[1:]), inputs)
    with pytest.raises(RunError, match="njmax=6"), unwrap_callback_errors():
        jax.block_until_ready(jax.pmap(run_device, "devices")(split))
    assert caplog.text.count("njmax=6") == 1


def test_a_diverged_world_leaves_the_others_unchanged():
    inputs = sample_inputs()
    broken = inputs | {"qpos": jnp.asarray(inputs["qpos"]).at[0].set(np.nan)}
    actual, expected = (step_batch(make_engine(), x)["qvel"] for x in (broken, inputs))
    assert np.isnan(actual[0]).any()
    np.testing.assert_array_equal(actual[1:], expected[1:])


@pytest.mark.parametrize("task", ["ant", "humanoid"])
def test_default_buffers_hold_a_fallen_robot(task):
    model = jaxrl.envs.wrappers.unwrap_env(jaxrl.envs.make(task)).mj_model
    data, generator = mujoco.MjData(model), np.random.default_rng(0)
    counts = []
    for _ in range(2000):
        data.ctrl = generator.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data)
        counts.append((data.ncon, data.nefc))
    assert (1.5 * np.max(counts, 0) <= warp_buffers.get_buffer_sizes(model)).all()


def test_a_delay_is_unsupported():
    mjcf = MJCF.format(integrator="Euler", size="").replace("<general", '<general nsample="2"')
    with pytest.raises(NotImplementedError, match="delays"):
        WarpEngine(mujoco.MjModel.from_xml_string(mjcf), 1, ())


def test_mjx_imports_warp_only_at_its_first_use():
    script = """
import sys, mujoco
from jaxrl.envs.robots.mjx_patches import mjx
print("warp" in sys.modules)
from jaxrl.envs.robots.engines.warp_mjx import WarpEngine
model = mujoco.MjModel.from_xml_string(sys.argv[1])
WarpEngine(model, 1, ())
print(mjx.put_model(model, impl="warp").impl.name)
"""
    command = [sys.executable, "-c", script, MJCF.format(integrator="Euler", size="")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("False\nWARP\n", "")
