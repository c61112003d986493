"""Imports third-party suites lazily and without console output."""

import importlib.metadata
import importlib.util
import io
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from types import ModuleType
from typing import Any

from packaging.requirements import Requirement

from jaxrl.settings.errors import UserError

# MJX raises this warning whenever it is traced. The affected values are indices, which stay exact.
warnings.filterwarnings("ignore", "np.append converted", FutureWarning, r"mujoco\.mjx\.")


def check_version(library: str) -> None:
    """Raises `UserError` if the installed `library` is outside jaxrl's requirements."""
    with suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version(library)
        for requirement in map(Requirement, importlib.metadata.requires("jaxrl") or ()):
            if requirement.name == library and not requirement.specifier.contains(
                version, prereleases=True
            ):
                raise UserError(
                    f"{library} {version} is not supported: "
                    f"pip install '{library}{requirement.specifier}'"
                )


@contextmanager
def suppress_output() -> Iterator[None]:
    """Hides the output and warnings of MJX and Brax, such as those on missing optional
    back ends."""
    with redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(mujoco|brax|jaxopt)\b")
        yield


class _LazyModule(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # The import system's probes must not load the module.
            raise AttributeError(attribute)
        if isinstance(child := sys.modules.get(f"{self.__name__}.{attribute}"), _LazyModule):
            return child
        _remove_proxy(self.__name__)
        return getattr(pkgutil.resolve_name(self.__name__), attribute)


@contextmanager
def defer_imports(*names: str) -> Iterator[None]:
    """Inside the block, importing one of `names` returns a proxy that loads it on first use."""
    for name in names:
        sys.modules.setdefault(name, _LazyModule(name))
    try:
        yield
    finally:
        for name in names:
            _remove_proxy(name)


def defer_warp() -> AbstractContextManager[None]:
    """For a block that imports MJX, which takes 2 s longer if it imports Warp."""
    if "warp" in sys.modules or not importlib.util.find_spec("warp"):
        return defer_imports()
    root = "mujoco.mjx.third_party.mujoco_warp"
    modules = "warp", root, f"{root}._src", f"{root}._src.io", f"{root}._src.types"
    return defer_imports(*modules, "warp.JaxCallableGraphMode", f"{root}._src.types.Callback")


def _remove_proxy(name: str) -> None:
    if isinstance(sys.modules.get(name), _LazyModule):
        del sys.modules[name]


def import_isolated(name: str) -> ModuleType:
    """Imports a module without running its parent packages, and removes all from `sys.modules`."""
    root, *parts = name.split(".")
    if root in sys.modules:
        return importlib.import_module(name)
    try:
        for depth in range(len(parts)):
            package: Any = importlib.util.find_spec(".".join([root, *parts[:depth]]))
            sys.modules[package.name] = importlib.util.module_from_spec(package)
        return importlib.import_module(name)
    finally:
        for loaded in [x for x in sys.modules if x.partition(".")[0] == root]:
            del sys.modules[loaded]
