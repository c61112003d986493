"""`fit` with a custom module, optimiser, loss and callback."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.algos import ppo
from jaxrl.evaluate import evaluate
from tests.runner.test_members import TINY

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Gated(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.glu(nn.Dense(8)(obs))


def with_decay(params, state, samples):
    total, metrics = ppo.loss(params, state, samples)
    size = optax.tree.norm(params)
    return total + 0.1 * size, metrics | {"size": size}


CUSTOM = {"actor_torso": Gated(), "optimizer": optax.adamw, "loss": with_decay}


def test_a_run_with_custom_components_stops_by_callback_loads_and_resumes(tmp_path, capsys):
    infos = []

    def record_and_stop(info):
        infos.append(info)
        return info.step >= 96

    settings = *TINY, "total_steps=160", "eval.every=96", f"run_dir={tmp_path}"
    result = jaxrl.fit(*settings, callback=record_and_stop, **CUSTOM)
    assert result.summary["steps"] == infos[-1].step == 96
    assert [line for info in infos for line in info.metrics] == result.metrics
    assert all(line["size"] > 0 for line in result.metrics)
    assert infos[-1].state.updates == 3

    with pytest.raises(UserError, match="actor_torso was given to fit as an object"):
        jaxrl.load_policy(tmp_path)
    policy = jaxrl.load_policy(tmp_path, "latest", actor_torso=Gated())
    jax.tree.map(np.testing.assert_array_equal, policy.params, infos[-1].state.policy.params)
    evaluate([str(tmp_path), f"actor_torso={__name__}:Gated", "episodes=2"])
    assert '"episodes": 2' in capsys.readouterr().out

    with pytest.raises(UserError, match="loss was given to fit as an object"):
        jaxrl.fit(f"resume={tmp_path}", **CUSTOM | {"loss": None})
    resume_overrides = f"resume={tmp_path}", "optimizer=optax:adamw"
    assert jaxrl.fit(*resume_overrides, **CUSTOM | {"optimizer": None}).summary["steps"] == 160
    with pytest.raises(UserError, match="To allow it, add optimizer=optax:adamw"):
        jaxrl.fit(f"resume={tmp_path}", **CUSTOM | {"optimizer": None})


@pytest.mark.parametrize(
    ("overrides", "components", "message"),
    [
        ([], {"loss": lambda params: 0}, "loss=own failed. TypeError"),
        (
            [],
            {"loss": lambda *_: 1 / 0},
            r"failed at line \d+ of .*test_custom_components.py. Zero",
        ),
        (["algo.lr=1e-3,1e-2"], {"optimizer": optax.adam(1e-3)}, "algo.lr has no effect"),
        (["optimizer=optax:adamz"], {}, "Cannot load optimizer=optax:adamz"),
        (["optimizer=optax:adam"], {"optimizer": optax.sgd}, "given twice"),
        (["algo.network.critic_only=[x]"], {}, "needs a dictionary"),
        (["env=gym/Pendulum-v1"], {"loss": lambda params: 0}, "loss=own failed"),
        (["optimizer=optax:sgd", "algo.max_grad_norm=1,2"], {}, "max_grad_norm has no effect"),
        (["optimizer=own"], {}, "placeholder for an object"),
        ([], {"comm": Gated}, "Name a channel as"),
        ([], {"callback": 3}, "must be a function"),
    ],
)
def test_an_invalid_component_is_rejected_before_the_run_directory_exists(
    tmp_path, overrides, components, message
):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*TINY, *overrides, f"run_dir={tmp_path}/run", **components)
    assert not (tmp_path / "run").exists()
