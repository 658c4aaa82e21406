"""The points that the optimizer may propose."""

from dataclasses import dataclass

import numpy as np

from flexhall.utils.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class FeasibleRegion:
    """A box of decision variables, with a grid, tied groups and a limit on binary switches.

    Arrays have shape (variable_count,) unless stated otherwise.

    Attributes:
        current: The point in use now. It may lie outside the region.
        low: Lower bounds.
        high: Upper bounds.
        grid_origin: A point on the grid.
        step: Spacing of the grid. For a variable without a grid, the length of a single step.
        is_gridded: Whether each variable is restricted to the grid.
        group_averaging: Matrix of shape (variable_count, variable_count) that replaces each
            variable by the mean of its group. The members of a group always have one value.
        switch_indices: Binary variables, of which at most one may differ from `current`.
    """

    current: FloatArray
    low: FloatArray
    high: FloatArray
    grid_origin: FloatArray
    step: FloatArray
    is_gridded: BoolArray
    group_averaging: FloatArray
    switch_indices: list[int]

    @property
    def center(self) -> FloatArray:
        """The feasible point nearest to `current`."""
        return self.project_point(self.current)

    def project_points(self, points: FloatArray) -> FloatArray:
        """Return the nearest feasible point to each row of `points`.

        Of several switches that differ from `current`, only the first keeps its new state.
        """
        points = points @ self.group_averaging
        step_counts = np.round((points - self.grid_origin) / self.step)
        grid_points = remove_rounding_error(self.grid_origin + self.step * step_counts, self.step)
        projected = np.where(self.is_gridded, grid_points, points).clip(self.low, self.high)

        current_states = self.current[self.switch_indices].round().clip(0, 1)
        requested_states = projected[:, self.switch_indices]
        change_counts = (requested_states != current_states).cumsum(axis=1)
        projected[:, self.switch_indices] = np.where(
            change_counts == 1, requested_states, current_states
        )
        return projected

    def project_point(self, point: FloatArray) -> FloatArray:
        return self.project_points(point[None])[0]

    def list_single_steps(self) -> FloatArray:
        """List the points that differ from the center by one step of one group."""
        return self._list_group_moves(self.step)

    def list_full_moves(self) -> FloatArray:
        """List the points that differ from the center by one group moved to a bound."""
        return self._list_group_moves(self.high - self.low)

    def sample_points(
        self, rng: np.random.Generator, sample_count: int, min_move_probability: float = 1
    ) -> FloatArray:
        """Draw random feasible points, in which each group is either uniform or at the center.

        Each point draws the probability that a group leaves the center from
        [min_move_probability, 1]. At 1, the points are uniform over the region.
        """
        shape = (sample_count, len(self.low))
        margin = self.is_gridded * self.step / 2  # makes a grid's ends as likely as its interior
        values = rng.uniform(self.low - margin, self.high + margin, shape)
        is_moved = rng.random(shape) < rng.uniform(min_move_probability, 1, (sample_count, 1))
        first_members = self.group_averaging.argmax(axis=1)
        return self.project_points(
            np.where(is_moved[:, first_members], values[:, first_members], self.center)
        )

    def _list_group_moves(self, distances: FloatArray) -> FloatArray:
        offsets = np.unique(self.group_averaging > 0, axis=0) * distances
        return self.project_points(self.center + np.concatenate([offsets, -offsets]))


def build_group_averaging(groups: list[list[int]], variable_count: int) -> FloatArray:
    """Build `FeasibleRegion.group_averaging` from the variable indices of each group."""
    averaging = np.zeros((variable_count, variable_count))
    for indices in groups:
        averaging[np.ix_(indices, indices)] = 1 / len(indices)
    return averaging


def remove_rounding_error(values: FloatArray, step: FloatArray) -> FloatArray:
    """Round to eight decimal digits beyond the grid's `step`, so that 7 + 3 * 0.1 is 7.3."""
    scale = 10.0 ** (8 - np.floor(np.log10(step)).clip(max=8))
    return np.round(values * scale) / scale + 0.0  # adding 0.0 turns -0.0 into 0.0
