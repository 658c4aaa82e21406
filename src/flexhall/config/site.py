"""The root of the site file's schema, with the validation that spans its tables."""

from typing import Any, Self

from pydantic import Field, model_validator

from flexhall.config.cluster import ClusterConfig, JobType
from flexhall.config.cooling import CoolingConfig
from flexhall.config.market import Market, validate_program_name
from flexhall.config.meter import Meter
from flexhall.config.operations import FollowConfig, MqttConfig, ServeConfig
from flexhall.config.section import Section, define_advanced_key, define_advanced_table, define_key
from flexhall.config.table_settings import Locale, SignalSettings
from flexhall.config.validation import validate_section
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.files import PathLike

FORMAT_VERSION = 1

_LOAD_SHARE_TOLERANCE = 0.02  # allows shares that are rounded to whole percents


class Site(Locale):
    """An immutable, validated site file. `load_site` returns one.

    Demand response requires `cluster` and `job_types`, and cooling advice requires `cooling`. The
    site-file reference describes the keys of each table, which are its attributes.

    Attributes:
        timezone: IANA time zone of timestamps that have no UTC offset.
        decimal: Decimal separator of tables in which it is ambiguous.
        date_order: "mdy" or "dmy", for tables in which the order is ambiguous.
        format_version: Version of the site file format.
        name: Name shown in reports.
        cluster: The `[cluster]` table, or None for a site with only cooling.
        job_types: The `[[job_types]]` entries.
        signal: The `[signal]` table.
        market: The `[market]` table.
        meter: The `[meter]` table.
        cooling: The `[cooling]` table, or None for a site with only demand response.
        mqtt: The `[mqtt]` table, or None.
        serve: The `[serve]` table.
        follow: The `[follow]` table.
        type_names: Names of the job types, in order.
        notes: The assumptions that apply to every bid for this site.
    """

    format_version: int = define_key(
        "Version of the site file format.", default=FORMAT_VERSION, ge=1
    )
    name: str = define_key(
        "Name of the site, shown in reports. A site file that omits it uses its file name.",
        default="site",
        max_length=200,
    )
    cluster: ClusterConfig | None = define_key("The cluster's servers.", default=None)
    job_types: list[JobType] = define_key(
        "One entry for each job type.", default=[], max_length=256
    )
    signal: SignalSettings = Field(default_factory=SignalSettings)
    market: Market = Field(default_factory=Market)
    meter: Meter = define_advanced_table(Meter)
    cooling: CoolingConfig | None = define_key("The cooling plant.", default=None)
    mqtt: MqttConfig | None = define_advanced_key("The MQTT broker.", example=None)
    serve: ServeConfig = define_advanced_table(ServeConfig)
    follow: FollowConfig = define_advanced_table(FollowConfig)

    @property
    def type_names(self) -> list[str]:
        return [job_type.name for job_type in self.job_types]

    @property
    def max_cluster_power_kw(self) -> float:
        """Power of the cluster with every server at its highest power.

        :meta private:
        """
        cluster = self.require_cluster()
        job_power_w = max(job_type.max_power_w for job_type in self.job_types)
        return cluster.servers * max(job_power_w, cluster.standby_power_w or 0) / 1e3

    @property
    def notes(self) -> list[str]:
        if self.cluster is None:
            return []
        assumed_value_notes = _build_assumed_value_notes([self.cluster, *self.job_types])
        return [*assumed_value_notes, *self.market.notes, *self.meter.notes]

    def with_market(self, **keys: Any) -> Self:
        """Return a validated copy with some `[market]` keys replaced.

        Args:
            **keys: Keys of the `[market]` table and their new values. `rules` replaces the whole
                `[market.rules]` table, and may be a dictionary or a `MarketRules`.

        Raises:
            InputError: If a key or a program is unknown, or a value is invalid.
        """
        market_keys = _get_explicit_keys(self.market) | keys
        site_keys = _get_explicit_keys(self) | {"market": market_keys}
        site = validate_section(type(self), site_keys, "with_market")
        if "program" in keys:
            validate_program_name(site.market.program)
        return site

    def replace_market_unvalidated(self, **keys: Any) -> Self:
        """Return a copy with some `[market]` keys replaced, without validating them.

        Prefer `with_market`. This method is for values that a site file may not hold, such as a
        negative forecast price.

        :meta private:
        """
        return self.model_copy(update={"market": self.market.model_copy(update=keys)})

    def replace_job_log(self, path: PathLike | None) -> Self:
        """Return a copy with `cluster.job_log` set to `path`. None selects Poisson arrivals.

        :meta private:
        """
        job_log = None if path is None else str(path)
        cluster = self.require_cluster().model_copy(update={"job_log": job_log})
        return self.model_copy(update={"cluster": cluster})

    def replace_database(self, path: PathLike | None) -> Self:
        """Return a copy with `cooling.database` set to `path`, or unset for None.

        :meta private:
        """
        database = None if path is None else str(path)
        cooling = self.require_cooling().model_copy(update={"database": database})
        return self.model_copy(update={"cooling": cooling})

    def require_cluster(self) -> ClusterConfig:
        """Return `cluster`, or raise `InputError` if the site has none.

        :meta private:
        """
        if self.cluster is None:
            raise InputError(
                f"{self.name} has no [cluster] or [[job_types]]; bidding requires both"
            )
        return self.cluster

    def require_cooling(self) -> CoolingConfig:
        """Return `cooling`, or raise `InputError` if the site has none.

        :meta private:
        """
        if self.cooling is None:
            raise InputError(
                f"{self.name} has no [cooling] table; "
                "`flexhall init --from plant` writes an example"
            )
        return self.cooling

    def require_linearized_meter(self) -> Meter:
        """Return `meter`, or raise `InputError` if `at_meter` must first linearize its cooling.

        :meta private:
        """
        if self.meter.it_load:
            raise InputError(
                f"{self.name} sets meter.it_load, so its cooling power comes from a model; "
                "pass flexhall.at_meter(site, context) as the site"
            )
        return self.meter

    @model_validator(mode="after")
    def _validate_required_tables(self) -> Self:
        has_cluster = self.cluster is not None
        if has_cluster != bool(self.job_types):
            raise ValueError("bidding requires both [cluster] and [[job_types]]; add the other")
        if not has_cluster and self.cooling is None:
            raise ValueError("the site is empty; add [cluster] and [[job_types]], or [cooling]")
        return self

    @model_validator(mode="after")
    def _validate_it_load_column(self) -> Self:
        context_columns = self.cooling.context if self.cooling else []
        if self.meter.it_load and self.meter.it_load not in context_columns:
            raise ValueError(f"meter.it_load = {self.meter.it_load!r} must be in cooling.context")
        return self

    @model_validator(mode="after")
    def _validate_idle_power(self) -> Self:
        if self.cluster is None:
            return self
        idle_kw = self.meter.compute_steady_kw(self.cluster.total_idle_power_kw)
        if idle_kw < 0:
            raise ValueError(
                f"meter.overhead_kw = {self.meter.overhead_kw:g} makes the site's idle power "
                f"negative ({idle_kw:,.6g} kW); increase it"
            )
        if self.market.peak_kw and self.market.peak_kw <= idle_kw:
            raise ValueError(
                f"market.peak_kw must exceed the site's idle power of {idle_kw:,.6g} kW, "
                f"got {self.market.peak_kw:g}"
            )
        return self

    @model_validator(mode="after")
    def _validate_job_types(self) -> Self:
        if self.cluster is None:
            return self
        type_names = self.type_names
        for job_type in self.job_types:
            if type_names.count(job_type.name) > 1:
                raise ValueError(f"job type {job_type.name!r}: the name is used twice; rename one")
            _validate_job_type_fits_cluster(job_type, self.cluster)
        return self

    @model_validator(mode="after")
    def _validate_load_shares(self) -> Self:
        explicit_shares = [
            job_type.load_share for job_type in self.job_types if job_type.load_share is not None
        ]
        total_share = sum(explicit_shares)
        if len(explicit_shares) < len(self.job_types):
            if total_share >= 1:
                raise ValueError(
                    f"load_share sums to {total_share:g}, which leaves nothing for the job types "
                    "that omit it; lower the shares, or set one for every type"
                )
        elif explicit_shares and abs(total_share - 1) > _LOAD_SHARE_TOLERANCE:
            raise ValueError(f"load_share must sum to 1 over the job types, got {total_share:g}")
        return self


def _get_explicit_keys(section: Section) -> dict[str, Any]:
    """Return only the keys that were set, so that defaults remain marked as assumed in a copy."""
    return {key: getattr(section, key) for key in section.model_fields_set}


def _validate_job_type_fits_cluster(job_type: JobType, cluster: ClusterConfig) -> None:
    if job_type.nodes > cluster.servers:
        raise ValueError(
            f"job type {job_type.name!r}: nodes = {job_type.nodes} exceeds cluster.servers = "
            f"{cluster.servers}; correct one of them"
        )
    if job_type.min_power_w < cluster.idle_power_w or job_type.max_power_w <= cluster.idle_power_w:
        raise ValueError(
            f"job type {job_type.name!r}: min_power_w = {job_type.min_power_w:g} must be at least, "
            f"and max_power_w = {job_type.max_power_w:g} must exceed cluster.idle_power_w = "
            f"{cluster.idle_power_w:g}; specify a node's total power, in watts"
        )


def _build_assumed_value_notes(sections: list[ClusterConfig | JobType]) -> list[str]:
    """Return one note that lists the `assumed` keys of all `sections`, if there are any."""
    values_by_key: dict[str, list[Any]] = {}
    for section in sections:
        for key in dict.fromkeys(section.assumed or []):
            values_by_key.setdefault(key, []).append(getattr(section, key, None))
    if not values_by_key:
        return []
    assumptions = [
        f"{key} = {values[0]:g}"
        if isinstance(values[0], int | float) and len(set(values)) == 1
        else key
        for key, values in values_by_key.items()
    ]
    message = (
        f"Assumed, not measured: {', '.join(assumptions)}. "
        "Set your own values, and remove the keys from `assumed`."
    )
    return [Diagnostic("assumed_site_values", message, keys=list(values_by_key))]
