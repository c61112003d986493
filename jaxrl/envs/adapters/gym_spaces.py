"""Converts between Gymnasium's spaces and jaxrl's observations and actions."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.envs.actions import Box, Component, Composite, Discrete
from jaxrl.envs.spaces import Observation
from jaxrl.settings.errors import UserError

Convert = Callable[[Any], Any]

_MAX_CHOICES = 2**16  # Per entry of an integer array. The policy has a logit for each value.


def describe_observations(space: Any) -> tuple[Any, Any, Convert]:
    """Returns `Spec.obs_shape`, `Spec.pixels` and a function that converts one observation."""
    if not isinstance(space, spaces.Dict):
        return _describe_array(space, "observation")
    entries = {name: _describe_array(x, f"observation[{name!r}]") for name, x in space.items()}

    def convert(obs: Any) -> Observation:
        if not (isinstance(obs, Mapping) and obs.keys() >= entries.keys()):
            actual = list(obs) if isinstance(obs, Mapping) else type(obs).__name__
            raise UserError(
                f"The observation must be a dict with keys {list(entries)}; got {actual}."
            )
        return {name: convert_entry(obs[name]) for name, (*_, convert_entry) in entries.items()}

    shapes = {name: shape for name, (shape, *_) in entries.items()}
    return shapes, tuple(name for name, (_, is_image, _) in entries.items() if is_image), convert


def describe_actions(space: Any) -> Discrete | Box | Composite:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), start=int(space.start))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return Box(*_get_bounds(space))
    return Composite(tuple(_list_components(space, ())))


def convert_action(space: Any, action: Any) -> Any:
    """Converts one action in the environment's units to an element of `space`, in its dtype."""
    if isinstance(space, spaces.Dict):
        return {name: convert_action(x, action[name]) for name, x in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(convert_action, space.spaces, action))
    if isinstance(space, spaces.Discrete):
        return int(action) if space.dtype == np.int64 else np.array(action, space.dtype)[()]
    array = np.array(action, space.dtype).reshape(space.shape)
    return array.clip(space.low, space.high, out=array) if isinstance(space, spaces.Box) else array


def describe_indexed_actions(space: Any) -> tuple[Discrete, Convert] | None:
    """Returns a space of row-major indices from 0 and its decoder, if that differs from
    `describe_actions`."""
    if isinstance(space, spaces.Discrete) and space.start:
        return Discrete(int(space.n)), lambda index: space.start + index
    if not isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return None
    low, high = _get_bounds(space)
    sizes = [upper - lower + 1 for lower, upper in zip(low, high, strict=True)]
    if (choices := math.prod(sizes)) >= 2**31:
        return None
    return Discrete(choices), lambda index: np.add(np.unravel_index(index, sizes), low)


def _describe_array(space: Any, name: str) -> tuple[tuple[int, ...], bool, Convert]:
    """Flattens any space other than a `Box`, so a discrete observation becomes one-hot."""
    if not (isinstance(space, spaces.Space) and space.is_np_flattenable):
        raise UserError(f"Observations from {space} have no fixed size, which a network needs.")
    is_box = isinstance(space, spaces.Box)
    box: Any = space if is_box else spaces.flatten_space(space)
    is_image = box.dtype == np.uint8 and len(box.shape) in (2, 3) and int(box.high.max()) == 255
    # JAX would wrap 64-bit integers around to 32 bits.
    dtype = np.uint8 if box.dtype == np.uint8 else np.float32

    def convert(obs: Any) -> np.ndarray:
        try:
            array = np.array(obs if is_box else spaces.flatten(space, obs), dtype)
        except (ValueError, TypeError, IndexError, KeyError, OverflowError) as error:
            raise UserError(f"The {name} is not an element of {space}: {error}") from error
        if array.shape != box.shape and not array.size == math.prod(box.shape) == 1:
            raise UserError(
                f"The {name} has shape {array.shape}, but observation_space declares {box.shape}."
            )
        return array.reshape(box.shape)

    return box.shape, is_image, convert


def _list_components(space: Any, path: tuple[str | int, ...]) -> Iterator[Component]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        if not len(space) or (is_dict and not all(isinstance(key, str) for key in space)):
            raise UserError(f"The action space {space} must be non-empty, with str keys if any.")
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _list_components(child, (*path, key))
        return
    low, high = _get_bounds(space)
    is_discrete = not np.issubdtype(space.dtype, np.floating)
    component = Component(path, space.shape, low, high, is_discrete)
    if not is_discrete:
        Box(low, high)  # Validates the bounds.
    elif max(component.choice_counts) > _MAX_CHOICES or max(map(abs, low + high)) >= 2**31:
        raise UserError(
            f"Integer actions need int32 bounds and at most {_MAX_CHOICES:,} values; got {space}."
        )
    yield component


def _get_bounds(space: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Returns the flattened lower and upper bounds, both inclusive."""
    bounds: tuple[Any, Any]
    if isinstance(space, spaces.Box):
        bounds = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        bounds = np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        bounds = space.start, np.asarray(space.start, int) + np.asarray(count, int) - 1
    else:
        raise UserError(f"Actions from {space} are neither discrete nor an array of real numbers.")
    return tuple(np.ravel(bounds[0]).tolist()), tuple(np.ravel(bounds[1]).tolist())
