"""Selection of representative rows from a data set."""

import numpy as np

from flexhall.utils.arrays import FloatArray, IndexArray


def sample_farthest_points(
    points: FloatArray, initial_indices: IndexArray, sample_count: int
) -> IndexArray:
    """Select rows by greedy farthest-point sampling, with each column scaled by its range.

    Args:
        points: Shape (row_count, feature_count).
        initial_indices: Rows that are always selected.
        sample_count: Number of rows to return, including `initial_indices`.

    Returns:
        Row indices in order of selection, at most one for each row.
    """
    spans = np.ptp(points, axis=0)
    scaled_points = (points / np.where(spans > 0, spans, 1)).astype(np.float32)
    selected_indices = list(initial_indices)
    squared_distances = np.full(len(points), np.inf)  # from each row to the nearest selected one
    for position in range(min(sample_count, len(points))):
        if position == len(selected_indices):
            selected_indices.append(squared_distances.argmax())
        index = selected_indices[position]
        offsets = scaled_points - scaled_points[index]
        squared_distances = np.minimum(squared_distances, (offsets**2).sum(axis=1))
        squared_distances[index] = -1  # never selected twice, even among duplicate rows
    return np.array(selected_indices, np.intp)
