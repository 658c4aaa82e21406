"""Run a program from a list of arguments, never through a shell."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from flexhall.errors import FlexhallError

# FLEXHALL_* variables hold secrets. SQUEUE_* and SINFO_* variables could filter out jobs or nodes.
_EXCLUDED_VARIABLE_PREFIXES = ("FLEXHALL_", "SQUEUE_", "SINFO_")
_MAX_ERROR_LENGTH = 300


def run_command(
    arguments: Sequence[str], timeout_s: float, extra_environment: Mapping[str, str] = {}
) -> str:
    """Run a program and return its standard output.

    The program gets a session of its own, so that Ctrl-C in this process does not interrupt it.

    Raises:
        FlexhallError: The program cannot be started, times out or exits with a nonzero status.
    """
    program = arguments[0]
    inherited_environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_EXCLUDED_VARIABLE_PREFIXES)
    }
    try:
        result = subprocess.run(
            arguments,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            env=inherited_environment | dict(extra_environment),
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise FlexhallError(f"{program} timed out after {timeout_s:g} s") from None
    except OSError as error:
        raise FlexhallError(f"cannot run {program}: {error.strerror}") from error
    if result.returncode:
        output = (result.stderr or result.stdout).strip()[:_MAX_ERROR_LENGTH]
        raise FlexhallError(f"{program} failed with exit status {result.returncode}: {output}")
    return result.stdout
