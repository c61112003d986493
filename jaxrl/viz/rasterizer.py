"""A vectorized scanline rasterizer. It is much faster than casting a ray per sample at a mesh."""

import numpy as np


def rasterize_triangles(
    vertices: np.ndarray, faces: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the flat sample index, face index and inverse depth of each fragment.

    `vertices` is [3, vertices]: row, column and inverse depth. `faces` is [3, faces] vertex
    indices. Samples lie at the integer coordinates of a grid of `shape`. Faces are two-sided, and
    those with a vertex behind the camera are dropped. There is no depth test.
    """
    rows = vertices[0][faces]
    first_rows, row_counts = _find_integer_ranges(rows.min(0), rows.max(0), shape[0])
    face_ids = np.flatnonzero(row_counts)
    corners = vertices.take(faces[:, face_ids], 1)  # [coordinate, corner, face]
    row_counts = row_counts[face_ids] * (corners[2].min(0) > 0)
    span_faces, span_rows = _expand_ranges(first_rows[face_ids], row_counts)

    # A scanline crosses the two edges that meet at the only corner on one side of it.
    is_above = corners[0].take(span_faces, 1) <= span_rows
    apex = (is_above[0] == is_above[2]) + 2 * (is_above[0] == is_above[1])
    is_crossed = apex < 3
    apex, span_faces, span_rows = apex[is_crossed], span_faces[is_crossed], span_rows[is_crossed]
    origin, *endpoints = (
        corners.reshape(3, -1).take((apex + offset) % 3 * len(face_ids) + span_faces, 1)
        for offset in range(3)
    )
    (start_columns, start_depths), (end_columns, end_depths) = (
        origin[1:]
        + (endpoint[1:] - origin[1:]) * ((span_rows - origin[0]) / (endpoint[0] - origin[0]))
        for endpoint in endpoints
    )
    left, right = np.minimum(start_columns, end_columns), np.maximum(start_columns, end_columns)
    spans, columns = _expand_ranges(*_find_integer_ranges(left, right, shape[1]))
    fractions = (columns - start_columns[spans]) / (end_columns - start_columns)[spans]
    inverse_depths = start_depths[spans] + fractions * (end_depths - start_depths)[spans]
    return span_rows[spans] * shape[1] + columns, face_ids[span_faces[spans]], inverse_depths


def _find_integer_ranges(
    lower: np.ndarray, upper: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first and the count of the integers in both [lower, upper) and [0, limit)."""
    starts, stops = (np.ceil(bound).clip(0, limit).astype(np.int32) for bound in (lower, upper))
    return starts, stops - starts


def _expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the range index and the value of each element of the concatenated ranges."""
    range_ids = np.repeat(np.arange(len(counts)), counts)
    return range_ids, np.arange(len(range_ids)) + (starts + counts - counts.cumsum())[range_ids]
