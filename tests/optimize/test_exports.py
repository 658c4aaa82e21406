import subprocess
import sys

import pytest

from flexhall import optimize


@pytest.mark.parametrize(
    "name", ["ModelSet", "Posterior", "TrainingData", "standardised", "with_mean"]
)
def test_documented_name_is_exported(name):
    assert getattr(optimize, name).__name__ == name


def test_importing_package_and_registry_does_not_load_jax():
    script = (
        "import sys\n"
        "import flexhall.optimize.models.registry\n"
        "from flexhall.optimize import Posterior, TrainingData\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
