"""Map the headers of a job table to column roles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flexhall.errors import InputError
from flexhall.utils.text import compact_name, format_list

SACCT_COMMAND = (
    "sacct --allusers --allocations --parsable2 --starttime now-8weeks --format="
    "JobID,Partition,Submit,Start,Elapsed,Timelimit,NNodes,NCPUS,NodeList,ConsumedEnergyRaw"
)


@dataclass(frozen=True)
class DurationUnit:
    """A unit of time, and the suffixes that select it in a header such as "Wait (min)"."""

    name: str
    seconds: int
    header_suffixes: tuple[str, ...] = ()


SECONDS = DurationUnit("seconds", 1)
MINUTES = DurationUnit("minutes", 60, ("min", "mins", "minutes"))
HOURS = DurationUnit("hours", 3600, ("h", "hr", "hrs", "hours"))


@dataclass(frozen=True)
class ColumnRole:
    """A quantity that a job table may contain.

    Attributes:
        quantity: What the column contains, such as "run".
        headers: Its headers after `compact_name`, in order of preference.
        unit: For a duration, the unit of a cell that is a plain number.
    """

    quantity: str
    headers: Sequence[str]
    unit: DurationUnit = SECONDS

    @property
    def name(self) -> str:
        """The unique label of the column, in tables and in error messages."""
        return self.quantity if self.unit == SECONDS else f"{self.quantity}_{self.unit.name}"


def _define_role(quantity: str, headers: str) -> ColumnRole:
    return ColumnRole(quantity, headers.split())


def _define_duration_role(
    quantity: str, stems: str, unit: DurationUnit, other_headers: Sequence[str] = ()
) -> ColumnRole:
    headers = [stem + suffix for stem in stems.split() for suffix in unit.header_suffixes]
    return ColumnRole(quantity, [*headers, *other_headers], unit)


# If a table has one quantity in several units, the first of these roles is used.
ROLES = (
    _define_role("id", "jobid jobidraw id job"),
    _define_role(
        "submit",
        "submit submittime submitted submits timesubmit submissiontime arrivals arrivaltime",
    ),
    _define_role("start", "start starttime started starts timestart"),
    _define_role("end", "end endtime ended ends timeend"),
    _define_role("wait", "waits waittime waittimes wait"),
    _define_role("run", "elapsedraw elapsed elapseds runtime runtimes runs duration durations"),
    _define_role(
        "nodes", "nnodes allocnodes nodes numnodes nodecount nodesalloc nodesreq reqnodes"
    ),
    _define_role("cores", "ncpus alloccpus cpus numcpus cores procs processors"),
    _define_role("limit", "timelimit timelimits limits wallclockreq requestedtime"),
    _define_role("energy", "consumedenergyraw consumedenergy energyj"),
    _define_role("partition", "jobtype partition queue"),
    _define_role("hosts", "nodelist"),
    _define_duration_role("wait", "wait waittime", MINUTES),
    _define_duration_role("wait", "wait waittime", HOURS),
    _define_duration_role("run", "elapsed runtime run duration", MINUTES),
    _define_duration_role("run", "elapsed runtime run duration", HOURS),
    _define_duration_role("limit", "timelimit limit", MINUTES, ["timelimitraw"]),
    _define_duration_role("limit", "timelimit limit", HOURS),
)


def map_roles_to_indices(header: Iterable[str]) -> dict[str, int]:
    """Return the column index of each role that `header` names, by role name."""
    keys = [compact_name(cell) for cell in header]
    index_by_role = {}
    for role in ROLES:
        best_key = next((key for key in role.headers if key in keys), None)
        if best_key is not None:
            index_by_role[role.name] = keys.index(best_key)
    return index_by_role


def find_header_row(source: str, rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the row that names the most roles, if it is a valid header."""
    role_counts = [len(map_roles_to_indices(row)) for row in rows]
    row_index = max(range(len(rows)), key=role_counts.__getitem__, default=0)
    validate_header(source, rows[row_index] if rows else [])
    return row_index


def validate_header(source: str, header: Sequence[str]) -> None:
    """Raise `InputError` unless `header` has a submit time, a run time and a node or core count."""
    index_by_role = map_roles_to_indices(header)
    quantities = {role.quantity for role in ROLES if role.name in index_by_role}
    missing = []
    if not quantities & {"submit", "start"}:
        missing.append("submit times (Submit or Start)")
    if "run" not in quantities and not quantities >= {"start", "end"}:
        missing.append("run times (Elapsed, run_s, or Start and End)")
    if not quantities & {"nodes", "cores"}:
        missing.append("node counts (NNodes or NCPUS)")
    if len(quantities) < 2:
        raise InputError(
            f"{source} is not a job log: no columns were found for {format_list(missing)}. If it "
            "is a log without a header, pass the column names in order to `flexhall import`, as "
            "in --columns jobid,partition,submit,start,elapsed,nnodes. "
            f"Or export the log with\n  {SACCT_COMMAND}"
        )
    if missing:
        raise InputError(
            f"{source} has no {' and no '.join(missing)}. Export the log with\n  {SACCT_COMMAND}"
        )
