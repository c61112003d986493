import pytest


@pytest.fixture(autouse=True)
def _compile_quickly(quick_compilation):
    """Every test here trains on a probe task."""
