import json
import sqlite3
from contextlib import closing
from pathlib import Path

from flexhall.cooling.advisor.advice import (
    Advice,
    Estimate,
    SupervisedTest,
    WorstSensor,
    serialize_advice,
)
from flexhall.diagnostics import Diagnostic

SAVED_DATABASE = Path(__file__).parents[2] / "saved/cooling-2.db"


def test_serialize_advice_keeps_keys_of_saved_row():
    uri = f"{SAVED_DATABASE.as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        (saved_text,) = connection.execute("SELECT advice FROM advice WHERE id = 1").fetchone()
    worst_case = Estimate(24, 23, 25)
    advice = Advice(
        kind="explore",
        why=Diagnostic("expected_saving", json.loads(saved_text)["why"]),
        setpoints={"supply_c": 18.3, "fan": 0.82, "pumps": 4.0},
        changes={"supply_c": 1.0, "fan": -0.05, "pumps": -1.0},
        context={"load_kw": 505.0, "wet_bulb_c": 10.0},
        power=Estimate(94.34, 88.496, 100.57),
        limits=[
            WorstSensor(
                "rack_*", "max", 27.0, Estimate(23.06, 22.232, 23.889), "rack_1", worst_case
            )
        ],
    )
    expected = json.loads(saved_text) | {"context_range": {}, "expires": None}
    expected["limits"][0]["worst_case"] = {"expected": 24, "low": 23, "high": 25}
    assert serialize_advice(advice) == expected


def test_serialize_advice_includes_supervised_test():
    test = SupervisedTest({"fan": 0.8}, abort_above={"rack_*": 26}, abort_below={"floor": 12})
    serialized = serialize_advice(Advice("hold", "", {}, {}, {}, test=test))
    assert serialized["power"] is None
    assert serialized["test"] == {
        "setpoints": {"fan": 0.8},
        "abort_above": {"rack_*": 26},
        "abort_below": {"floor": 12},
    }
