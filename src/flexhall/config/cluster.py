"""The site file's [cluster] and [[job_types]] tables."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from flexhall.config.section import Section, define_advanced_key, define_key
from flexhall.utils.datetimes import DAY_S

MAX_SPEED_POINTS = 8
MAX_DURATION_S = 365 * DAY_S

# Measured profiles are noisy, so a minimum may exceed its maximum by this share.
_MEASUREMENT_TOLERANCE_SHARE = 0.05

_ASSUMED_DESCRIPTION = (
    "Keys of this table whose values are assumed, not measured. Every result lists them. "
    "Remove a key from the list once you have set its value."
)


class ClusterConfig(Section):
    """The [cluster] table: a homogeneous set of servers."""

    servers: int = define_key(
        "Number of identical servers (nodes) in the cluster.", ge=1, le=1_000_000
    )
    idle_power_w: float = define_key("Power of one idle server.", ge=0, le=1e6)
    utilization: float = define_key(
        "Share of server time that the jobs occupy when uncapped, such as 0.8.", gt=0, le=1
    )
    standby_power_w: float | None = define_key(
        "Power of one server that runs a standby job, which may be started and stopped at any "
        "time. Omit it if the site has no standby jobs.",
        default=None,
        le=1e6,
        examples=[400],
    )
    response_delay_s: float = define_key(
        "Delay between a regulation signal value and the policy's response to it.",
        default=2,
        ge=0,
        le=600,
    )
    job_log: str | None = define_advanced_key(
        "Job log written by `flexhall import`. Bids are validated by replaying its days, instead "
        "of on Poisson arrivals derived from utilization, load_share and runtime_cv.",
        example="site.jobs.parquet",
    )
    cores_per_node: (
        PositiveFloat | Annotated[dict[str, PositiveFloat], Field(min_length=1)] | None
    ) = define_advanced_key(
        "Number of cores in a node; a logged job with fewer cores shares its node. "
        "It may differ by partition: { gpu = 32 }.",
        example=64,
    )
    max_throughput_loss_share: float | None = define_advanced_key(
        "Maximum share of throughput that a bid may lose, for a job_log whose queue is never "
        "empty.",
        example=0.02,
        ge=0,
        lt=1,
    )
    assumed: list[str] | None = define_advanced_key(_ASSUMED_DESCRIPTION, example=["idle_power_w"])

    @property
    def total_idle_power_kw(self) -> float:
        """Power of the whole cluster when every server is idle."""
        return self.servers * self.idle_power_w / 1e3

    @model_validator(mode="after")
    def _validate_standby_power(self) -> Self:
        if self.standby_power_w is not None and self.standby_power_w <= self.idle_power_w:
            raise ValueError(
                f"standby_power_w = {self.standby_power_w:g} must exceed idle_power_w = "
                f"{self.idle_power_w:g}; specify the server's total power, or remove the key"
            )
        return self


class JobType(Section):
    """One [[job_types]] entry: the power-performance profile and QoS limits of a class of jobs."""

    name: str = define_key("Unique name of the job type.", min_length=1, max_length=100)
    nodes: int = define_key("Number of nodes that one job occupies.", ge=1)
    min_power_w: float = define_key("Power per node at the lowest power cap.", gt=0, le=1e6)
    max_power_w: float = define_key("Power per node when uncapped.", gt=0, le=1e6)
    min_runtime_s: float = define_key("Run time when uncapped.", ge=0.1, le=MAX_DURATION_S)
    max_runtime_s: float = define_key(
        "Run time at the lowest power cap.", ge=0.1, le=MAX_DURATION_S
    )
    qos_threshold: float = define_key(
        "Slowdown above which a job is late. Slowdown is (wait + run time) / uncapped run time "
        "- 1.",
        ge=0,
        le=1e6,
    )
    max_late_share: float = define_key(
        "Maximum share of this type's jobs that may be late, such as 0.1.", default=0.1, ge=0, lt=1
    )
    time_limit_s: float | None = define_key(
        "Run time after which the scheduler kills a job.", default=None, gt=0, examples=[3600]
    )
    load_share: float | None = define_key(
        "This type's share of the cluster's load, such as 0.25. Types that omit it split the "
        "remainder equally.",
        default=None,
        ge=0,
        le=1,
        examples=[0.25],
    )
    runtime_cv: float = define_key(
        "Coefficient of variation of the run time: its standard deviation divided by its mean.",
        default=0,
        ge=0,
        le=10,
    )
    speed_points: list[tuple[float, float]] | None = define_advanced_key(
        "Measured [power per node in W, share of uncapped speed] points between min_power_w and "
        "max_power_w. Speed is interpolated linearly between them.",
        example=[[400, 0.8]],
        max_length=MAX_SPEED_POINTS,
    )
    grace_s: float | None = define_advanced_key(
        "Grace period: a job is never late if waiting and capping delay it by less than this.",
        example=900,
        ge=0,
        le=MAX_DURATION_S,
    )
    min_speed_share: float | None = define_advanced_key(
        "Lowest share of uncapped speed to which the deadline policy caps a job, so that the job "
        "ends within its time limit. Default: the speed at which the largest job meets "
        "time_limit_s.",
        example=0.9,
        ge=0,
        le=1,
    )
    partitions: list[str] | None = define_advanced_key(
        "Scheduler partitions of this type's jobs. A logged or queued job belongs to the first "
        "type whose partitions, up_to_nodes and up_to_limit_s it matches.",
        example=["gpu"],
    )
    up_to_nodes: float | None = define_advanced_key(
        "Largest node count of a logged or queued job that is classified as this type.",
        example=16,
        gt=0,
    )
    up_to_limit_s: float | None = define_advanced_key(
        "Longest time limit of a logged or queued job that is classified as this type.",
        example=3600,
        gt=0,
    )
    assumed: list[str] | None = define_advanced_key(_ASSUMED_DESCRIPTION, example=["min_power_w"])

    @property
    def speed_curve(self) -> list[tuple[float, float]]:
        """(Power per node in W, share of uncapped speed) points from the lowest cap to uncapped."""
        uncapped_point = (self.max_power_w, 1)
        if self.min_power_w >= self.max_power_w:  # capping does not affect this job type
            return [uncapped_point]
        lowest_cap_point = (self.min_power_w, min(self.min_runtime_s / self.max_runtime_s, 1))
        return [lowest_cap_point, *(self.speed_points or []), uncapped_point]

    @model_validator(mode="after")
    def _validate_speed_points(self) -> Self:
        curve = self.speed_curve
        is_increasing = len(curve) > 1 and all(
            power_w < next_power_w and speed <= next_speed
            for (power_w, speed), (next_power_w, next_speed) in pairwise(curve)
        )
        if self.speed_points and not is_increasing:
            _, lowest_speed = curve[0]
            raise ValueError(
                "speed_points must increase in power from min_power_w to max_power_w, and in "
                f"speed from min_runtime_s / max_runtime_s = {lowest_speed:.3g} to 1, got "
                f"{[list(point) for point in self.speed_points]}; correct them"
            )
        return self

    @model_validator(mode="after")
    def _validate_power_and_runtime_ranges(self) -> Self:
        _validate_measured_range("power_w", self.min_power_w, self.max_power_w)
        _validate_measured_range("runtime_s", self.min_runtime_s, self.max_runtime_s)
        return self

    @model_validator(mode="after")
    def _validate_time_limit(self) -> Self:
        if self.time_limit_s is not None and self.time_limit_s < self.min_runtime_s:
            raise ValueError(
                f"time_limit_s = {self.time_limit_s:g} would kill every job, since min_runtime_s "
                f"= {self.min_runtime_s:g}; specify the limit in seconds, or remove the key"
            )
        return self


def _validate_measured_range(key_suffix: str, minimum: float, maximum: float) -> None:
    if minimum > maximum * (1 + _MEASUREMENT_TOLERANCE_SHARE):
        raise ValueError(
            f"min_{key_suffix} = {minimum:g} exceeds max_{key_suffix} = {maximum:g}; "
            "swap or correct them"
        )
