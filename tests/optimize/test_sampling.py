import numpy as np

from flexhall.optimize.sampling import sample_farthest_points


def test_sample_farthest_points_extends_initial_indices_greedily():
    points = np.array([[0.0], [1], [4], [9], [10]])
    assert sample_farthest_points(points, np.array([0]), 3).tolist() == [0, 4, 2]


def test_sample_farthest_points_selects_duplicate_rows_once_each():
    assert sample_farthest_points(np.ones((3, 2)), np.array([1]), 5).tolist() == [1, 0, 2]
