"""Maps the members of a run onto devices. The only module that uses `pmap`.

A worker is a data-parallel replica of one member. On the host, a member's arrays are
[workers, ...]. On the devices, members are batched into packs, and one compiled program runs
each pack in turn.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.runner.compilation import fingerprints
from jaxrl.runner.compilation.programs import Program
from jaxrl.runner.parallel import distributed

AXIS = "workers"


class UnbatchedArguments(NamedTuple):
    """Arguments that are equal in all members, or in a member's workers, by paths such as "0.key".

    `vmap` leaves them unbatched. A branch on them then stays a branch, and is not run both ways.
    """

    in_members: tuple[str, ...] = ()
    in_workers: tuple[str, ...] = ()


class MemberLayout(NamedTuple):
    """Each device vmaps over `width` members, and over each member's `workers` shards."""

    width: int
    workers: int


@dataclass(frozen=True)
class DeviceLayout:
    """The devices of a run, and the layout of its members on them.

    Without a `member_layout`, each device is a worker, and a pack is one member. With one, a pack's
    arrays are [devices, width, workers, ...]. `len` is the number of workers of a member.
    """

    devices: Sequence[jax.Device]  # Of all hosts, in rank order.
    members: int = 1
    member_layout: MemberLayout | None = None
    cache_key: str | None = None  # The run's cache key, if its programs may load without tracing.

    def __len__(self) -> int:
        return self.member_layout.workers if self.member_layout else len(self.devices)

    def compile(
        self,
        function: Callable[..., object],
        *examples: object,
        donate: bool = False,
        unbatched: UnbatchedArguments = UnbatchedArguments(),
        title: str = "a program",
    ) -> Program:
        """Compiles `function` for each worker, with collectives over `AXIS`.

        `examples` are packed arguments. With `donate`, the buffers of argument 0 are donated.
        """
        name = self._get_program_name(function, donate, unbatched)
        if self.member_layout:
            function = _vmap(function, unbatched.in_members + unbatched.in_workers, AXIS)
            function = _vmap(function, unbatched.in_members)
        pmap = functools.partial(
            jax.pmap,
            axis_name="packs" if self.member_layout else AXIS,
            devices=self.devices,
            donate_argnums=(0,) if donate else (),
        )
        # `pmap` is lowered for this host's shard, but the executable takes global arrays.
        local_examples = jax.tree.map(lambda x: x[: len(x) // jax.process_count()], examples)
        return Program(function, pmap, local_examples, self.devices, name, title)

    def compile_for_first_device(
        self, function: Callable[..., object], *examples: object, title: str
    ) -> Program:
        """Compiles `function` for the first device alone, which makes a call far cheaper."""
        name = self._get_program_name(function)
        return Program(function, jax.jit, examples, self.devices[:1], name, title)

    def replicate(self, tree: object) -> Any:
        """Broadcasts each leaf [...] to [workers, ...]."""
        return jax.tree.map(lambda x: np.broadcast_to(x, (len(self), *np.shape(x))), tree)

    def shard[Tree](self, tree: Tree) -> Tree:
        """Splits each leaf [n, ...] into [workers, n / workers, ...]."""
        return jax.tree.map(lambda x: x.reshape(len(self), len(x) // len(self), *x.shape[1:]), tree)

    def pack[Tree](self, members: Iterable[Tree]) -> Iterator[Tree]:
        """Batches the members' pytrees into packs. The last is padded with repeats."""
        members, size = iter(members), self._pack_size

        def stack(*arrays: np.ndarray) -> np.ndarray:
            shape = len(self.devices), size // len(self.devices), *arrays[0].shape
            return np.stack(arrays).reshape(shape) if self.member_layout else arrays[0]

        while trees := list(itertools.islice(members, size)):
            yield jax.tree.map(stack, *trees, *trees[-1:] * (size - len(trees)))

    def unpack[Tree](self, packs: Iterable[Tree]) -> Iterator[Tree]:
        """Yields each member's arrays [workers, ...] on every host, as copies that survive
        donation.
        """
        for first, pack in zip(range(0, self.members, self._pack_size), packs, strict=True):
            gathered = distributed.all_gather(jax.tree.map(_copy_to_host, pack))
            for n in range(min(self._pack_size, self.members - first)):
                index = divmod(n, self.member_layout.width) if self.member_layout else ...
                yield jax.tree.map(lambda x, index=index: x[index], gathered)

    def get_worker_types[Tree](self, pack: Tree) -> Tree:
        """The types of one worker's arrays."""
        axes = 3 if self.member_layout else 1
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), pack)

    @property
    def _pack_size(self) -> int:
        return len(self.devices) * self.member_layout.width if self.member_layout else 1

    def _get_program_name(self, function: Callable[..., object], *options: object) -> str | None:
        description = self.cache_key and fingerprints.describe_function(function)
        return description and f"{self.cache_key} {self.member_layout} {options} {description}"


def get_first_shard[Tree](tree: Tree) -> Tree:
    """The first device's shard of each leaf, as [1, ...], without a transfer."""
    return jax.tree.map(
        lambda x: x.addressable_data(0) if isinstance(x, jax.Array) else x[:1], tree
    )


def unreplicate[Tree](tree: Tree) -> Tree:
    """Takes the first worker's value of each leaf [workers, ...], as a NumPy array."""
    return jax.tree.map(lambda x: np.array(x[0]), tree)


def unshard[Tree](tree: Tree) -> Tree:
    """Merges the leading axes of each leaf: [workers, n, ...] to [workers * n, ...]."""
    return jax.tree.map(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), tree)


def _copy_to_host(x: jax.Array | np.ndarray) -> np.ndarray:
    if not isinstance(x, jax.Array):
        return x
    # Shard by shard, since `device_get` would make a second copy of a replay buffer, and keep it.
    return np.concatenate([np.asarray(shard.data) for shard in x.addressable_shards])


def _vmap(
    function: Callable[..., object], unbatched: tuple[str, ...], axis_name: str | None = None
) -> Callable[..., object]:
    prefixes = tuple(f"{path}." for path in unbatched)

    def mapped(*arguments: object) -> object:
        leaves_with_paths, structure = jax.tree.flatten_with_path(arguments)
        size = len(leaves_with_paths[0][1])
        paths = (jax.tree_util.keystr(x, simple=True, separator=".") for x, _ in leaves_with_paths)
        axes = [None if size == 1 or f"{path}.".startswith(prefixes) else 0 for path in paths]
        leaves = [
            x[0] if axis is None else x
            for (_, x), axis in zip(leaves_with_paths, axes, strict=True)
        ]
        return jax.vmap(
            lambda *leaves: function(*jax.tree.unflatten(structure, leaves)),
            tuple(axes),
            axis_name=axis_name,
            axis_size=size,
        )(*leaves)

    return mapped
