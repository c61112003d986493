"""Traffic Junction's three maps. A cell is (row, column), with row 0 at the top."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Cell = tuple[int, int]

_EAST, _SOUTH, _WEST, _NORTH = (0, 1), (1, 0), (0, -1), (-1, 0)
_TURNING_JUNCTIONS = 2  # A route goes straight through any later junction.


@dataclass(frozen=True)
class Roads:
    """A square grid of `side` cells. Each entry is the first cell of a lane that crosses it."""

    grid_size: int
    entries: tuple[Cell, ...]
    off_road_id: int

    @property
    def routes(self) -> list[list[Cell]]:
        """All routes, ordered by entry, and at each junction as straight, right, left."""
        turns = _TURNING_JUNCTIONS if self._lanes_per_road == 2 else 0
        return [
            route
            for cell in self.entries
            for route in self._extend_route([cell], self._get_entry_direction(cell), turns)
        ]

    @property
    def cell_ids(self) -> np.ndarray:
        """An ID for each cell, as [side, side]. Roads are numbered in turn, and vertical ones
        overwrite horizontal ones where they cross."""
        ids, count = np.full((self.grid_size, self.grid_size), self.off_road_id), 0
        rows, columns = (
            sorted(
                cell[axis] for cell in self.entries if self._get_entry_direction(cell)[axis] == 0
            )
            for axis in (0, 1)
        )
        strips = [ids[row : row + self._lanes_per_road] for row in rows[:: self._lanes_per_road]]
        strips += [
            ids[:, column : column + self._lanes_per_road]
            for column in columns[:: self._lanes_per_road]
        ]
        for strip in strips:
            strip[:] = count + np.arange(strip.size).reshape(strip.shape)
            count += strip.size
        return ids

    @property
    def _lanes_per_road(self) -> int:
        return 2 if _WEST in map(self._get_entry_direction, self.entries) else 1

    def _get_entry_direction(self, entry: Cell) -> Cell:
        row, column = entry
        if row in (0, self.grid_size - 1):
            return _NORTH if row else _SOUTH
        return _WEST if column else _EAST

    def _has_lane(self, cell: Cell, direction: Cell) -> bool:
        fixed_axis = direction.index(0)
        return any(
            self._get_entry_direction(x) == direction and x[fixed_axis] == cell[fixed_axis]
            for x in self.entries
        )

    def _extend_route(self, path: list[Cell], direction: Cell, turns: int) -> Iterator[list[Cell]]:
        """Yields every complete route that starts with `path`."""
        near = _get_next_cell(path[-1], direction)
        right, left = (direction[1], -direction[0]), (-direction[1], direction[0])
        if not all(0 <= x < self.grid_size for x in near):
            yield path
        elif turns and self._has_lane(near, right):  # The near corner of a junction.
            far = _get_next_cell(near, direction)
            yield from self._extend_route([*path, near, far], direction, turns - 1)
            yield from self._extend_route([*path, near], right, turns - 1)
            yield from self._extend_route(
                [*path, near, far, _get_next_cell(far, left)], left, turns - 1
            )
        else:
            yield from self._extend_route([*path, near], direction, turns)


def _get_next_cell(cell: Cell, direction: Cell) -> Cell:
    return cell[0] + direction[0], cell[1] + direction[1]


ROADS = {
    "easy": Roads(7, ((0, 3), (3, 0)), 12),
    "medium": Roads(14, ((0, 6), (13, 7), (7, 0), (6, 13)), 56),
    "hard": Roads(
        18, ((0, 4), (0, 12), (5, 0), (13, 0), (17, 5), (17, 13), (4, 17), (12, 17)), 144
    ),
}
