from dataclasses import asdict

import numpy as np
from support.synthetic_plant import convert_to_table, generate_log, make_site

from flexhall.cooling.advisor.log_summary import LogSummary, build_log_summary
from flexhall.cooling.data.cleaning import clean_readings


def test_summary_survives_serialization():
    cooling = make_site("unused.db").cooling
    log = convert_to_table(generate_log(fan=0.9))
    summary = build_log_summary(cooling, log, clean_readings(cooling, log))

    restored = LogSummary.from_bytes(summary.to_bytes())

    assert summary.identifiability_warnings
    np.testing.assert_equal(asdict(restored), asdict(summary))
