import pytest
from support.synthetic_plant import make_site

from flexhall import InputError, load_site
from flexhall.config import format_site_file

SITE_TOML = format_site_file(make_site("unused"))


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("\nfallback = 17", "\nfallback = 30", "setpoint 'supply_c': fallback = 30 must be betw"),
        ("\nstep = 0.1", "\nstep = 0.7", "whole number of steps above low"),
        ("\nlow = 14", "\nlwo = 14", "'supply_c': lwo is not a known key; did you mean 'low'"),
        ("\nmax = 27", "\n", "limit 1: the limit has no bound"),
        (
            '\npower = "power_kw"',
            '\npower = { total = "a" }',
            "cooling.power: must be a column name",
        ),
        ('\nname = "fan"', '\nname = "Load kW"', "is named twice"),
        ('["load_kw", "wet_bulb_c"]', '"load_kw"', r"put it in \[brackets\]"),
    ],
    ids=["fallback", "step", "unknown_key", "no_bound", "power", "duplicate_name", "context"],
)
def test_invalid_cooling_table_reports_its_cause(tmp_path, valid_text, invalid_text, message):
    (tmp_path / "a.toml").write_text(SITE_TOML.replace(valid_text, invalid_text))
    with pytest.raises(InputError, match=message):
        load_site(tmp_path / "a.toml")
