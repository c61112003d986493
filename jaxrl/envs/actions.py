"""Action spaces. They are plain data, so that a run can store them.

Each maps a policy's sample [..., *sample_shape] to the environment's action (`from_policy`), and
to a Q-network's input [..., size] (`as_vector`).
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.ops import trees
from jaxrl.settings.errors import UserError

# Larger bounds, such as float32's maximum, are placeholders for infinity.
_MAX_BOUND = 1e30


@dataclass(frozen=True)
class Discrete:
    """An integer in [start, start + choices).

    `limits` has each agent's number of actions, if they differ. With `blends`, the environment also
    accepts a probability vector [choices].
    """

    choices: int
    limits: tuple[int, ...] = ()
    blends: bool = False
    start: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.choices, int | np.integer) or self.choices < 1:
            raise UserError(f"Discrete requires a positive integer choices; got {self.choices!r}.")
        object.__setattr__(self, "choices", int(self.choices))
        object.__setattr__(self, "limits", tuple(map(int, self.limits)))
        object.__setattr__(self, "start", int(self.start))
        if not -(2**31) <= self.start <= 2**31 - self.choices:
            raise UserError(f"Discrete actions must fit in int32; got start={self.start}.")

    @property
    def size(self) -> int:
        return self.choices

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def allowed(self) -> np.ndarray | None:
        """The action mask [agents, choices], or None if all agents have all actions."""
        return np.arange(self.choices) < np.array(self.limits)[:, None] if self.limits else None

    def from_policy(self, action: jax.Array) -> jax.Array:
        is_offset = self.start and jnp.issubdtype(action.dtype, jnp.integer)
        return action + self.start if is_offset else action

    def as_vector(self, action: jax.Array) -> jax.Array:
        if jnp.issubdtype(action.dtype, jnp.floating):
            return action
        return jax.nn.one_hot(action, self.choices, dtype=jnp.float32)


@dataclass(frozen=True)
class Box:
    """A real vector between finite bounds. `low` and `high` may be arrays, which are flattened."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __post_init__(self) -> None:
        low, high = (np.asarray(bound, float) for bound in (self.low, self.high))
        if low.shape != high.shape or not low.size:
            raise UserError(
                f"Box requires low and high of one non-empty shape; got {low.shape} and "
                f"{high.shape}."
            )
        for index, (lower, upper) in enumerate(zip(low.flat, high.flat, strict=True)):
            bounds = f"got low={lower:g} and high={upper:g} at index {index}"
            if not (abs(lower) < _MAX_BOUND and abs(upper) < _MAX_BOUND):
                raise UserError(f"The action space has no finite bounds; {bounds}.")
            if lower > upper:
                raise UserError(f"Box requires low <= high; {bounds}.")
        object.__setattr__(self, "low", tuple(low.ravel().tolist()))
        object.__setattr__(self, "high", tuple(high.ravel().tolist()))

    @classmethod
    def unit(cls, size: int) -> Self:
        return cls((-1.0,) * size, (1.0,) * size)

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def as_vector(self, action: jax.Array) -> jax.Array:
        return action

    def sample_uniform(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, shape, jnp.float32, -1, 1)

    def from_policy(self, action: jax.Array) -> jax.Array:
        """Maps [-1, 1] linearly to the bounds, and clips values outside them."""
        xp, bounds = trees.get_array_namespace(action), np.array([self.low, self.high])
        rounded = bounds.astype(action.dtype)
        # Rounded inwards, since float32(0.1) lies outside a float64 bound of 0.1.
        is_outside = np.stack([rounded[0] < bounds[0], rounded[1] > bounds[1]])
        inner = np.where(is_outside, np.nextafter(rounded, rounded[::-1]), rounded)
        low, high, inner_low, inner_high = (
            xp.broadcast_to(bound, action.shape) for bound in (*rounded, *inner)
        )
        return xp.clip((high + low) / 2 + action * ((high - low) / 2), inner_low, inner_high)


@dataclass(frozen=True)
class Component:
    """One array of a `Composite` action, with flattened bounds. Integer bounds are inclusive."""

    path: tuple[str | int, ...]  # Dictionary keys and tuple indices. Empty for the whole action.
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_discrete: bool

    @property
    def choice_counts(self) -> list[int]:
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]


@dataclass(frozen=True)
class Composite:
    """Arrays of real numbers or integers, alone or nested in dictionaries and tuples.

    A policy has one categorical head for each integer. Its sample is one float32 vector: the real
    numbers, and then the category indices, grouped as in `choice_shapes`.
    """

    components: tuple[Component, ...]

    @property
    def continuous_size(self) -> int:
        return sum(len(x.low) for x in self.components if not x.is_discrete)

    @property
    def choice_shapes(self) -> list[tuple[int, int]]:
        """(entries, choices) for each distinct number of choices, in increasing order."""
        counts, entries = np.unique(self._choice_counts, return_counts=True)
        return list(zip(entries.tolist(), counts.tolist(), strict=True))

    @property
    def size(self) -> int:
        return self.continuous_size + sum(self._choice_counts)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return (sum(len(x.low) for x in self.components),)

    def as_vector(self, action: jax.Array) -> jax.Array:
        start = self.continuous_size
        vectors = [action[..., :start]]
        for entries, count in self.choice_shapes:
            indices = action[..., start : start + entries].astype(jnp.int32)
            one_hot = jax.nn.one_hot(indices, count, dtype=jnp.float32)
            vectors.append(one_hot.reshape(*action.shape[:-1], entries * count))
            start += entries
        return jnp.concatenate(vectors, -1)

    def sample_uniform(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        (real_key, index_key), size = jax.random.split(key), self.continuous_size
        reals = jax.random.uniform(real_key, (*shape[:-1], size), jnp.float32, -1, 1)
        counts = np.sort(np.array(self._choice_counts, np.int32))
        counts = np.broadcast_to(counts, (*shape[:-1], len(counts)))
        indices = jax.random.randint(index_key, counts.shape, 0, counts)
        return jnp.concatenate([reals, indices.astype(jnp.float32)], -1)

    def from_policy(self, action: jax.Array) -> Any:
        """The nested action. Arrays are float32 or int32, as [..., *component.shape]."""
        xp, arrays = trees.get_array_namespace(action), {}
        for component, columns in zip(self.components, self._find_columns(), strict=True):
            values = action[..., columns]
            if component.is_discrete:
                low = xp.broadcast_to(np.array(component.low, np.int32), values.shape)
                values = values.astype(np.int32) + low
            else:
                values = Box(component.low, component.high).from_policy(values)
            arrays[component.path] = values.reshape((*action.shape[:-1], *component.shape))
        return _nest_arrays(arrays)

    @property
    def _choice_counts(self) -> list[int]:
        return [count for x in self.components if x.is_discrete for count in x.choice_counts]

    def _find_columns(self) -> Iterator[np.ndarray]:
        """The indices of each component's entries in a sample."""
        groups = [x.choice_counts if x.is_discrete else [0] * len(x.low) for x in self.components]
        columns = np.concatenate(groups).argsort(stable=True).argsort()
        sizes = [math.prod(x.shape) for x in self.components]
        yield from np.split(columns, np.cumsum(sizes)[:-1])


def parse_json(data: Mapping[str, Any]) -> Discrete | Box | Composite:
    """The inverse of `dataclasses.asdict` on any action space."""
    if "components" not in data:
        return Discrete(**data) if "choices" in data else Box(**data)
    sequences = "path", "shape", "low", "high"
    return Composite(
        tuple(
            Component(**{**fields, **{name: tuple(fields[name]) for name in sequences}})
            for fields in data["components"]
        )
    )


def _nest_arrays(arrays: Mapping[tuple[str | int, ...], Any]) -> Any:
    if () in arrays:
        return arrays[()]
    children = {
        key: _nest_arrays({path[1:]: x for path, x in arrays.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in arrays)
    }
    return children if isinstance(next(iter(children)), str) else tuple(children.values())
