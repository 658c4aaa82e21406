"""Map MQTT topics to point names."""

import re
from collections.abc import Mapping

from paho.mqtt.client import topic_matches_sub


def list_points_matching_topic(topics_by_point: Mapping[str, str], topic: str) -> list[str]:
    """Return every point whose topic filter matches `topic`."""
    return [
        point
        for point, topic_filter in topics_by_point.items()
        if topic_matches_sub(topic_filter, topic)
    ]


class TopicPointResolver:
    """Derives a point name from a topic, by filling a template with the text that wildcards match.

    With `{"racks/+/inlet": "rack_{}"}`, the topic `racks/9/inlet` is the point `rack_9`. As in
    MQTT, the filter `plant/#` also matches the parent topic `plant`, where `#` matches no text.
    """

    def __init__(self, templates_by_filter: Mapping[str, str]) -> None:
        self._patterns_and_templates = [
            (re.compile(_convert_to_regex(topic_filter)), template)
            for topic_filter, template in templates_by_filter.items()
        ]
        # Parent topics come last, so that a filter that names such a topic takes precedence.
        self._patterns_and_templates += [
            (re.compile(_convert_to_regex(topic_filter.removesuffix("/#")) + "()"), template)
            for topic_filter, template in templates_by_filter.items()
            if topic_filter.endswith("/#")
        ]

    def resolve_points(self, topic: str) -> list[str]:
        """Return the point of the first matching filter, or an empty list if none matches."""
        for pattern, template in self._patterns_and_templates:
            if match := pattern.fullmatch(topic):
                point = template
                for wildcard_text in match.groups():
                    point = point.replace("{}", wildcard_text.replace("/", "_"), 1)
                return [point]
        return []


def _convert_to_regex(topic_filter: str) -> str:
    """Return a regular expression with one group for each wildcard."""
    return re.escape(topic_filter).replace(r"\+", "([^/]*)").replace(r"\#", "(.*)")
