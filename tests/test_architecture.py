import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import jaxrl

PACKAGE = Path(jaxrl.__file__).parent
# A module may import its own layer, and those after it.
LAYERS = [
    *("runner.training", "runner.inference", "runner.parallel", "runner.compilation"),
    *("runner.configuration", "runner.reporting", "runner.storage", "runner"),
    *("viz", "algos", "networks", "envs.adapters", "envs", "ops"),
    *("lanes.kernels", "lanes", "lanes.backend", "lanes.passes", "lanes.frontend", "lanes.ir"),
    *("settings", "jax_internals", "system"),
]
PRIVATE_JAX_PREFIXES = "jax._src.", "jax.experimental.", "jax.interpreters.", "jaxlib."
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def list_imports(module):
    """Includes imports inside functions, and excludes those under `TYPE_CHECKING`."""
    pending = [ast.parse(MODULES[module].read_text(encoding="utf-8"))]
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (
                name if name in MODULES or node.module == "jax" else node.module for name in names
            )
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending.extend(ast.iter_child_nodes(node))


def find_layer(module):
    matches = (layer for layer in LAYERS if f"{module}.".startswith(f"jaxrl.{layer}."))
    return max(matches, key=len, default=None)


def test_imports_point_down():
    upward = [
        f"{module} imports {imported}"
        for module in filter(find_layer, MODULES)
        for imported in filter(find_layer, list_imports(module))
        if LAYERS.index(find_layer(imported)) < LAYERS.index(find_layer(module))
    ]
    assert upward == []


def test_there_is_no_import_cycle():
    graph = {module: set(list_imports(module)) & MODULES.keys() for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_only_jax_internals_imports_private_jax_modules():
    importers = {
        module
        for module in MODULES
        if any(f"{name}.".startswith(PRIVATE_JAX_PREFIXES) for name in list_imports(module))
    }
    assert importers == {"jaxrl.jax_internals"}


def test_every_package_has_a_layer():
    assert all(find_layer(f"jaxrl.{path.parent.name}") for path in PACKAGE.glob("*/__init__.py"))


@pytest.mark.parametrize(
    ("imports", "absent"),
    [
        (
            "jaxrl.train, jaxrl.evaluate, jaxrl.play, jaxrl.export, jaxrl.plot, jaxrl.compare",
            "jax flax optax",
        ),
        ("jaxrl.algos, jaxrl.envs, jaxrl.lanes", "ale_py brax gymnax mujoco hydra orbax"),
    ],
)
def test_importing_is_silent_and_loads_only_what_it_needs(imports, absent):
    script = f"""
import sys, {imports}
print(sorted(set({absent.split()}) & set(sys.modules)))
import jax
jax.config.update("jax_num_cpu_devices", 3)  # Refused once JAX has started.
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert process.stdout + process.stderr == "[]\n"
