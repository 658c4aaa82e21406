"""The results of a backtest: a settlement for each block, and the totals of each strategy."""

from dataclasses import asdict, dataclass, field

import pandas as pd

from flexhall.bidding.bid_check import Impact
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import SETTLEMENTS
from flexhall.utils.outputs import open_output


@dataclass(frozen=True)
class BlockSettlement:
    """The bid and the charges of one block.

    Attributes:
        start: ISO 8601 time in the site's zone, if the signal has dates.
        time_s: Start of the block, in seconds since the start of the warm-up.
        hours: Length of the block.
        power_kw: The bid's P.
        reserve_kw: The bid's R.
        theta: The bid's `theta`.
        mean_power_kw: Mean power at the meter.
        energy_usd_per_mwh: Mean energy price.
        reserve_usd_per_mwh: Mean reserve price.
        energy_usd: Energy charge.
        reserve_usd: Program revenue.
        error_usd: Tracking error charge.
        demand_usd: The block's share of the month's demand charge.
        cost_usd: `energy_usd - reserve_usd + error_usd + demand_usd`.
        baseline_usd: Cost of the same block with no demand response.
        score: Performance score, if the block had reserve.
        tracking_miss_share: Share of the block in which power was more than 0.3 R off its target.
        late_jobs: Late jobs that ended in the block. The last block adds those that are overdue.
    """

    start: str | None
    time_s: float
    hours: float
    power_kw: float
    reserve_kw: float
    theta: float
    mean_power_kw: float
    energy_usd_per_mwh: float
    reserve_usd_per_mwh: float
    energy_usd: float
    reserve_usd: float
    error_usd: float
    demand_usd: float
    cost_usd: float
    baseline_usd: float
    score: float | None
    tracking_miss_share: float
    late_jobs: int


@dataclass(frozen=True)
class StrategyResult:
    """The totals of one strategy over the settled hours.

    Attributes:
        feasible: Whether the run satisfied every constraint. `None` if there is no verdict.
        verdict: "feasible", "not feasible", or "no verdict" for a run that is too short.
        reasons: One message for each violated constraint, or else why there is no verdict.
        energy_usd: Energy charge.
        reserve_usd: Program revenue.
        error_usd: Tracking error charge.
        demand_usd: Demand charge.
        unfinished_usd: Cost of the energy that the work left at the end would use uncapped.
        cost_usd: `energy_usd - reserve_usd + error_usd + demand_usd + unfinished_usd`.
        saving_usd: Cost of the run with no demand response, minus `cost_usd`.
        saving_share: `saving_usd` divided by the cost of that run.
        mean_power_kw: Mean power at the meter.
        mean_reserve_kw: Mean of the bids' R.
        peak_kw: Peak power, as a demand charge measures it.
        tracking_miss_share: Share of the time with reserve in which power was more than 0.3 R
            off its target.
        score: Mean performance score over the time with reserve, by PJM's rule if the program has
            none.
        late_share: Share of late jobs, by job type.
        late_limit: Largest feasible late share, by job type.
        jobs_counted: Denominator of each late share.
        jobs_killed: Jobs that a cap pushed past their time limit.
        impact: For logged jobs, the added delay and lost work, relative to the uncapped run.
    """

    feasible: bool | None
    verdict: str
    reasons: list[str]
    energy_usd: float
    reserve_usd: float
    error_usd: float
    demand_usd: float
    unfinished_usd: float
    cost_usd: float
    saving_usd: float
    saving_share: float
    mean_power_kw: float
    mean_reserve_kw: float
    peak_kw: float
    tracking_miss_share: float
    score: float | None
    late_share: dict[str, float]
    late_limit: dict[str, float]
    jobs_counted: dict[str, int]
    jobs_killed: int
    impact: Impact | None


@dataclass(frozen=True)
class Backtest(StrategyResult):
    """The result of `backtest`.

    Attributes:
        program: The site's market program.
        hours: Settled hours, without the warm-up.
        warmup_hours: Uncapped time before the first block.
        baseline_usd: Cost of the run with no demand response.
        idle_score: Score of a site that offers reserve and does not respond.
        comparisons: The same totals for "no response", "capping alone" and "aqa".
        notes: Assumptions and cautions.
        blocks: The settlement of each block.
    """

    program: str
    hours: float
    warmup_hours: float
    baseline_usd: float
    idle_score: float | None
    comparisons: dict[str, StrategyResult]
    notes: list[str]
    blocks: list[BlockSettlement] = field(repr=False)

    def to_frame(self) -> pd.DataFrame:
        """Return `blocks` as a DataFrame."""
        return pd.DataFrame(map(asdict, self.blocks))

    def save(self, path: PathLike) -> None:
        """Write `blocks` as CSV.

        Args:
            path: Output file. An earlier table of settlements is replaced.

        Raises:
            InputError: If `path` is another kind of file, or cannot be written.
        """
        with open_output(path, SETTLEMENTS) as temporary_path:
            self.to_frame().to_csv(temporary_path, index=False)
