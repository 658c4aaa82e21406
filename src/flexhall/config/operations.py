"""The site file's [mqtt], [serve] and [follow] tables. Secrets come from the environment."""

from typing import Self

from pydantic import field_validator, model_validator

from flexhall.config.section import Section, define_key


class MqttConfig(Section):
    """The [mqtt] table: the broker, and the topics to subscribe and publish to."""

    host: str = define_key(
        "Host name of the broker, which must support MQTT 5.",
        min_length=1,
        examples=["broker.example"],
    )
    port: int | None = define_key(
        "Port of the broker. Default: 1883, or 8883 with TLS.",
        default=None,
        ge=1,
        lt=65536,
        examples=[1883],
    )
    readings: dict[str, str] = define_key(
        "Point name for each topic filter. The text that + or # matches replaces {} in the name: "
        '"racks/+" = "rack_{}".',
        default={},
    )
    prefix: str | None = define_key(
        "Topic prefix of published advice and bids. Default: flexhall/ followed by the site's "
        "name.",
        default=None,
        pattern=r"^[^+#\x00]+$",
        examples=["flexhall/hall-a"],
    )
    signal_topic: str | None = define_key(
        "Topic of the live regulation signal, for `flexhall follow`.",
        default=None,
        examples=["grid/signal"],
    )
    power_topic: str | None = define_key(
        "Topic of metered power in kW, for `flexhall follow`.",
        default=None,
        examples=["hall/power_kw"],
    )

    @field_validator("readings", "signal_topic", "power_topic")
    @classmethod
    def _validate_topic_filters(cls, value: dict[str, str] | str) -> dict[str, str] | str:
        topic_filters = [value] if isinstance(value, str) else list(value)
        for topic_filter in topic_filters:
            if not _is_valid_topic_filter(topic_filter):
                raise ValueError(
                    f"{topic_filter!r} is not a valid topic filter: + must occupy a whole level, "
                    "and # the whole last level"
                )
        return value


def _is_valid_topic_filter(topic_filter: str) -> bool:
    levels = topic_filter.split("/")
    has_partial_wildcard = any(len(level) > 1 and set(level) & {"+", "#"} for level in levels)
    return topic_filter != "" and not has_partial_wildcard and "#" not in levels[:-1]


class ServeConfig(Section):
    """The [serve] table: the schedule and inputs of `flexhall serve`."""

    advice_minutes: float = define_key(
        "Interval between cooling advice, and so the duration of one trial.",
        default=240,
        ge=0.01,
        le=43_200,
    )
    stale_minutes: float = define_key(
        "Time without a reading after which a point is stale.", default=15, ge=0.01, le=1440
    )
    signal: str | None = define_key(
        "File of the historical regulation signal to bid on. It is read again for each bid. "
        "Without it, the service offers no reserve.",
        default=None,
        examples=["regd.csv"],
    )
    prices: list[str] = define_key("Price files. They are read again for each bid.", default=[])
    state_command: list[str] | None = define_key(
        "Command that prints the job queue, as a program and its arguments. Without it, each bid "
        "is a steady-state bid.",
        default=None,
        min_length=1,
        examples=[["squeue", "--all", "--format=%i|%P|%t|%M|%l|%D|%C|%V|%S|%r|%N|%k"]],
    )
    bids: str | None = define_key(
        "Directory of published bids, in which current.json is the active bid. Default: the site "
        "file's name with the suffix .bids.",
        default=None,
        examples=["bids"],
    )


class FollowConfig(Section):
    """The [follow] table: the actuators and control loop of `flexhall follow`."""

    redfish_url: str | None = define_key(
        "URL of each node's Redfish Power resource. {node} is replaced by the Slurm node name.",
        default=None,
        pattern="^https?://",
        examples=["https://{node}-bmc/redfish/v1/Chassis/1/Power"],
    )
    cap_command: list[str] | None = define_key(
        "Command that sets a node's power cap instead of Redfish, as a program and its arguments. "
        "{node} is replaced by the node name, {watts} by the node's cap, and {device_watts} by "
        "the cap of each device.",
        default=None,
        min_length=1,
        examples=[["ssh", "{node}", "nvidia-smi", "-pl", "{device_watts}"]],
    )
    lift_command: list[str] | None = define_key(
        "Command that removes the power cap set by cap_command, as a program and its arguments. "
        "{node} is replaced by the node name.",
        default=None,
        min_length=1,
        examples=[["ssh", "{node}", "uncap"]],
    )
    devices_per_node: int = define_key(
        "Number of GPUs or CPU packages among which a node's power cap is divided.", default=1, ge=1
    )
    other_power_w: float = define_key(
        "Power of a busy node excluding its capped GPUs or CPU packages.", default=0, ge=0
    )
    cap_step_w: float = define_key(
        "Increment to which power caps are rounded, so that small changes are not sent.",
        default=5,
        gt=0,
    )
    standby_command: list[str] | None = define_key(
        "Command that runs standby jobs on {count} idle nodes, as a program and its arguments, "
        "for a site with standby_power_w.",
        default=None,
        min_length=1,
        examples=[["set-standby-jobs", "{count}"]],
    )
    comment: str = define_key(
        "Slurm job comment by which a job opts in to being controlled.",
        default="flexhall",
        min_length=1,
    )
    poll_s: float = define_key(
        "Interval between polls of the job queue.", default=2, ge=0.1, le=600
    )
    stale_s: float = define_key(
        "Age at which the latest signal value or meter reading is stale.",
        default=20,
        ge=0.2,
        le=3600,
    )
    feedback_s: float = define_key(
        "Time constant with which meter readings correct the power model.",
        default=10,
        gt=0,
        le=3600,
    )
    journal: str | None = define_key(
        "SQLite journal of the changes that `flexhall follow` must undo. Default: the site file's "
        "name with the suffix .follow.db.",
        default=None,
        examples=["/var/lib/flexhall/follow.db"],
    )

    @model_validator(mode="after")
    def _validate_actuator(self) -> Self:
        if self.redfish_url and self.cap_command:
            raise ValueError("redfish_url and cap_command both set power caps; remove one")
        if bool(self.cap_command) != bool(self.lift_command):
            raise ValueError("cap_command and lift_command must be set together; add the other")
        if self.redfish_url and "{node}" not in self.redfish_url:
            raise ValueError("redfish_url must contain {node}, the placeholder for a node's name")
        if self.cap_command and "watts}" not in "".join(self.cap_command):
            raise ValueError("cap_command must contain {watts} or {device_watts}")
        return self
