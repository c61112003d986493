"""The models of dm_control's suite (Tassa et al. 2018, arXiv:1801.00690) against C MuJoCo."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

from jaxrl.envs.robots import models
from jaxrl.envs.robots.task import RobotTask
from scripts.measure import reference

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("dm_control"), reason="pip install --no-deps dm_control"
)
MANUAL = (Path(__file__).parents[2] / "docs" / "robots.md").read_text("utf-8")
DOCUMENTED_ENGINES = {
    name: engine
    for names, engine in re.findall(r"^\| dm_control: (.+?) \| `(\w+)` \|", MANUAL, re.MULTILINE)
    for name in names.split(", ")
}


def test_the_manual_lists_every_model_with_actuators():
    paths = reference.find_dm_control_model("dog").parent.glob("*.xml")
    assert {path.stem for path in paths if models.load_model(path).nu} == set(DOCUMENTED_ENGINES)


@pytest.mark.parametrize(("name", "engine"), DOCUMENTED_ENGINES.items())
@pytest.mark.slow_cases("^(ball|cheetah|fish|hopper|humanoid|walker|dog|quadruped)")
def test_a_model_matches_c_mujoco_on_its_documented_engine(name, engine):
    task = RobotTask(reference.declare_robot(reference.find_dm_control_model(name)))
    space, generator = task.spec.action_space, np.random.default_rng(1)
    errors = reference.compute_errors_from_c(
        task, lambda _: generator.uniform(space.low, space.high), 300
    )
    assert task.simulator.engine.name == engine
    assert np.mean(errors < 1e-3) >= 0.99
