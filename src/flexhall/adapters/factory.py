"""Create the implementation of each adapter protocol that the site file selects.

Each implementation is imported only when a site uses it, along with its client library.
"""

from collections.abc import Mapping
from functools import partial

from flexhall.adapters.protocols import (
    ClusterAdapters,
    MessageBroker,
    PowerActuator,
    StandbyActuator,
    TelemetrySource,
)
from flexhall.config import FollowConfig, Site


def create_cluster_adapters(site: Site) -> ClusterAdapters:
    from flexhall.adapters.slurm import SlurmBackend

    return ClusterAdapters(
        scheduler=SlurmBackend(site),
        power_actuator=_create_power_actuator(site.follow),
        standby_actuator=_create_standby_actuator(site.follow),
    )


def create_measurement_source(site: Site, topics_by_point: Mapping[str, str]) -> TelemetrySource:
    """Create a source of live values. It skips messages that are sent while it is disconnected."""
    from flexhall.adapters.mqtt import MqttClient
    from flexhall.adapters.mqtt_topics import list_points_matching_topic

    return MqttClient(
        site,
        topic_filters=topics_by_point.values(),
        resolve_points=partial(list_points_matching_topic, topics_by_point),
    )


def create_message_broker(
    site: Site, point_templates: Mapping[str, str], session_id: str
) -> MessageBroker:
    """Create a broker connection that delivers each message until it is acknowledged.

    `point_templates` has the form of `[mqtt.readings]`. `session_id` identifies the subscriber
    across restarts.
    """
    from flexhall.adapters.mqtt import MqttClient
    from flexhall.adapters.mqtt_topics import TopicPointResolver

    return MqttClient(
        site,
        topic_filters=point_templates.keys(),
        resolve_points=TopicPointResolver(point_templates).resolve_points,
        session_id=session_id,
    )


def _create_power_actuator(config: FollowConfig) -> PowerActuator | None:
    if config.redfish_url:
        from flexhall.adapters.redfish import RedfishActuator

        return RedfishActuator(config.redfish_url)
    if config.cap_command and config.lift_command:
        from flexhall.adapters.command_actuators import CommandPowerActuator

        return CommandPowerActuator(
            cap_command=config.cap_command,
            lift_command=config.lift_command,
            devices_per_node=config.devices_per_node,
            non_device_power_w=config.other_power_w,
        )
    return None


def _create_standby_actuator(config: FollowConfig) -> StandbyActuator | None:
    if config.standby_command:
        from flexhall.adapters.command_actuators import CommandStandbyActuator

        return CommandStandbyActuator(config.standby_command)
    return None
