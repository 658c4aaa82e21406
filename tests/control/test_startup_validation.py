import pytest
from support.factories import make_job_type, make_site

import flexhall
from flexhall import InputError
from flexhall.control.startup_validation import validate_device_caps, validate_nodes


def make_command_site(placeholder="{device_watts}", **follow_overrides):
    """Return a site with four devices per node, whose lowest cap is 200 W."""
    uncappable_type = make_job_type(
        name="uncappable", min_power_w=150, max_power_w=150, max_runtime_s=100
    )
    tables = make_site(make_job_type(), uncappable_type).model_dump(exclude_unset=True)
    follow = {"cap_command": ["true", placeholder], "lift_command": ["true"], "devices_per_node": 4}
    return flexhall.Site(**tables, follow=follow | follow_overrides)


@pytest.mark.parametrize("apply", [False, True], ids=["dry_run", "apply"])
@pytest.mark.parametrize("other_power_w", [199, 200, 900])
def test_follow_rejects_other_power_that_leaves_no_device_power(other_power_w, apply, tmp_path):
    site = make_command_site(other_power_w=other_power_w, journal=str(tmp_path / "journal.db"))
    with pytest.raises(InputError, match=rf"other_power_w must .* of 200, got {other_power_w};"):
        flexhall.follow(site, tmp_path / "bid.json", apply=apply)


@pytest.mark.parametrize(
    ("placeholder", "other_power_w"), [("{device_watts}", 196), ("{watts}", 900)]
)
def test_validate_device_caps_accepts_positive_or_unused_device_cap(placeholder, other_power_w):
    validate_device_caps(make_command_site(placeholder, other_power_w=other_power_w))


def test_validate_nodes_names_only_the_unsafe_node(power_actuator):
    power_actuator.unsafe_nodes.add("c")
    power_actuator.unreachable_nodes.add("b")
    with pytest.raises(InputError, match=r"^cannot cap c: unsafe"):
        validate_nodes(power_actuator, ["a", "b", "c"])


def test_validate_nodes_needs_one_reachable_node(power_actuator):
    power_actuator.unreachable_nodes |= {"a", "b"}
    validate_nodes(power_actuator, ["a", "b", "c"])
    with pytest.raises(InputError, match=r"^cannot cap a and b: unreachable"):
        validate_nodes(power_actuator, ["a", "b"])
