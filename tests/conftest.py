import contextlib
import gc
import os
import re
import tempfile

import jax
import pytest

# Workers and commands inherit this directory, so no test reads or fills the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="jaxrl-test-cache-")
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAXRL_CACHE_DIR"] = _cache.name

jax.config.update("jax_num_cpu_devices", 4)

gc.set_threshold(100_000)  # Tracing allocates many objects, and is much of the suite's time.

_OLDER_EMITTERS_FLAG = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"


def is_quick_run(config):
    """Whether this is the default selection. Any other `-m` keeps XLA's default flags."""
    return config.getoption("markexpr") == "not slow"


def pytest_configure(config):
    config.addinivalue_line("markers", "learning: asserts a trained policy's score or values")
    flags = os.environ.get("XLA_FLAGS", "")
    # XLA reads its flags once per process. The older emitters compile twice as fast.
    if is_quick_run(config) and _OLDER_EMITTERS_FLAG not in flags:
        os.environ["XLA_FLAGS"] = f"{_OLDER_EMITTERS_FLAG} {flags}"


@pytest.fixture
def strict_shapes():
    """Forbids implicit rank promotion, such as subtracting [B, 1] from [B]."""
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def strict(strict_shapes):
    """Also forbids implicit dtype promotion. Optax's Adam needs it, so algorithms cannot."""
    with jax.numpy_dtype_promotion("strict"):
        yield


@contextlib.contextmanager
def compiling_quickly():
    """Disables XLA's optimizations, also in subprocesses, for programs that run only briefly."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        try:
            yield
        finally:
            jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def quick_compilation(request):
    """Disables XLA's optimizations, except for a learning test outside the quick run."""
    uses_defaults = request.node.get_closest_marker("learning") and not is_quick_run(request.config)
    with contextlib.nullcontext() if uses_defaults else compiling_quickly():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name.endswith("_learning.py"):
            item.add_marker("learning")
        marker = item.get_closest_marker("slow_cases")
        if marker and re.search(marker.args[0], item.callspec.id):
            item.add_marker("slow")


def pytest_unconfigure():
    _cache.cleanup()
