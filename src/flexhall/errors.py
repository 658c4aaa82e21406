"""The exception hierarchy."""


class FlexhallError(Exception):
    """Base class of the errors that flexhall raises. Each message says what to do next.

    Attributes:
        exit_status: Exit status of the `flexhall` command when this error ends it.
    """

    exit_status = 2


class InputError(FlexhallError, ValueError):
    """A file, setting or argument is invalid. The command exits with status 2."""


class DamagedDataError(FlexhallError):
    """A database fails its checksums or its integrity check. The command exits with status 2."""


class InfeasibleError(FlexhallError):
    """The input is valid, but no solution satisfies its constraints.

    For example, the workload does not fit the cluster even uncapped. The command exits with
    status 3.
    """

    exit_status = 3
