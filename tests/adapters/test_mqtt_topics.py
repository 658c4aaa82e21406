import pytest

from flexhall.adapters.mqtt_topics import TopicPointResolver, list_points_matching_topic


@pytest.mark.parametrize(
    ("topic", "expected"),
    [("racks/9/inlet", ["rack_9"]), ("plant/pump/2", ["pump_2"]), ("racks/9/outlet", [])],
)
def test_resolver_fills_template_from_wildcards(topic, expected):
    resolver = TopicPointResolver({"racks/+/inlet": "rack_{}", "plant/#": "{}"})
    assert resolver.resolve_points(topic) == expected


@pytest.mark.parametrize(
    ("topic", "expected"), [("fan", ["fan"]), ("racks/9", ["rack_9"]), ("fans", []), ("racks", [])]
)
def test_multi_level_wildcard_matches_parent_topic(topic, expected):
    resolver = TopicPointResolver({"fan/#": "fan{}", "racks/+/#": "rack_{}{}"})
    assert resolver.resolve_points(topic) == expected


def test_filter_for_parent_topic_precedes_multi_level_wildcard():
    resolver = TopicPointResolver({"plant/#": "{}", "plant": "power_kw"})
    assert resolver.resolve_points("plant") == ["power_kw"]


def test_list_points_matching_topic_returns_every_match():
    topics_by_point = {"signal": "grid/+", "meter": "grid/power", "other": "hall/#"}
    assert list_points_matching_topic(topics_by_point, "grid/power") == ["signal", "meter"]
