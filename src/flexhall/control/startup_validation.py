"""Check the site's actuators before the follower changes the cluster."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from flexhall.adapters.protocols import ClusterAdapters, PowerActuator, UnsafePowerCapError
from flexhall.config import Site
from flexhall.control.cap_reconciler import MAX_CONCURRENT_REQUESTS
from flexhall.errors import FlexhallError, InputError
from flexhall.utils.text import format_list


def require_actuators(site: Site, adapters: ClusterAdapters) -> None:
    """Raise `InputError` if the site's bids rely on an actuator that is not configured."""
    if _find_lowest_cap_w(site) is not None and not adapters.power_actuator:
        raise InputError("the bid needs power caps; set redfish_url or cap_command under [follow]")
    if site.require_cluster().standby_power_w and not adapters.standby_actuator:
        raise InputError(
            "the bid needs standby jobs; set standby_command under [follow], or remove "
            "standby_power_w and bid again"
        )


def validate_device_caps(site: Site) -> None:
    """Raise `InputError` if `{device_watts}` in `cap_command` could fall below 1 W."""
    config = site.follow
    lowest_cap_w = _find_lowest_cap_w(site)
    if lowest_cap_w is None or "{device_watts}" not in " ".join(config.cap_command or ()):
        return
    if (lowest_cap_w - config.other_power_w) / config.devices_per_node < 1:
        raise InputError(
            "follow.other_power_w must leave at least 1 W per device at the lowest min_power_w of "
            f"{lowest_cap_w:g}, got {config.other_power_w:g}; correct one of the two values"
        )


def validate_nodes(actuator: PowerActuator, nodes: Sequence[str]) -> None:
    """Check that capping is safe on every node, and possible on at least one.

    A node that is unreachable now is checked again before its first cap.

    Raises:
        InputError: A cap could power a node off, or no node is reachable.
    """

    def probe_node(node: str) -> FlexhallError | None:
        try:
            actuator.get_power_limit(node)
        except FlexhallError as error:
            return error
        return None

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS, thread_name_prefix="cap") as pool:
        results = zip(nodes, pool.map(probe_node, nodes), strict=True)
        errors = {node: error for node, error in results if error}
    rejected_nodes = [
        node for node, error in errors.items() if isinstance(error, UnsafePowerCapError)
    ]
    if not rejected_nodes and len(errors) == len(nodes):
        rejected_nodes = list(errors)
    if rejected_nodes:
        raise InputError(f"cannot cap {format_list(rejected_nodes)}: {errors[rejected_nodes[0]]}")


def _find_lowest_cap_w(site: Site) -> float | None:
    """Return the lowest cap that any job type may get, or None if no type can be capped."""
    cappable_types = [
        job_type for job_type in site.job_types if job_type.min_power_w < job_type.max_power_w
    ]
    return min((job_type.min_power_w for job_type in cappable_types), default=None)
