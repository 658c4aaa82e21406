"""`Campaign.status` on published logs of real plants."""

import shutil
from pathlib import Path

import pytest

from flexhall import Campaign

SITES_DIRECTORY = Path(__file__).parents[3] / "benchmarks" / "sites"


def analyze_real_log(real_data_directory, tmp_path, name):
    with Campaign(shutil.copy(SITES_DIRECTORY / f"{name}.toml", tmp_path)) as campaign:
        return campaign.ingest(real_data_directory / "cooling" / name), campaign.status()


def test_status_reports_violations_and_confounding_of_real_room(real_data_directory, tmp_path):
    _, status = analyze_real_log(real_data_directory, tmp_path, "ailite_room")

    assert status.limits[0].past_share == pytest.approx(0.45, abs=0.01)
    assert list(status.limits[0].binding) == ["RackColdTemp_27", "RackColdTemp_35"]
    assert status.accuracy.certified_past_limit_rows < 0.01 * status.accuracy.certified_rows
    assert "RackColdTemp_25" in status.log.unmonitored
    assert status.compliance.code == "constraints_cost_energy"
    limitation_codes = {limitation.code for limitation in status.cannot_tell}
    assert {"collinear_setpoints", "confounded_setpoints"} <= limitation_codes
    assert "unsafe_fallback" in {note.code for note in status.notes}


def test_status_reports_baseline_of_real_workbook(real_data_directory, tmp_path):
    intake, status = analyze_real_log(real_data_directory, tmp_path, "monash")

    assert (intake.log.first[:10], intake.log.last[:10]) == ("2025-03-09", "2025-10-27")
    assert status.baseline.accurate
    assert not status.baseline.meets_guideline_14  # the log covers under eight months
    assert status.cannot_tell[0].code == "no_limits"
