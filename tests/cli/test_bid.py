import json
from dataclasses import fields
from xml.etree import ElementTree

import flexhall
from flexhall.config import EXAMPLES

EXAMPLE_SITE_TEXT = EXAMPLES["W6"].read_text()


def get_field_names(dataclass_type):
    return [field.name for field in fields(dataclass_type)]


def test_bid_for_initialized_site_is_feasible_in_simulation(run_cli, tmp_path):
    run_cli("init hall")
    bid_json = run_cli("bid hall/site.toml --json --out bid.json")
    assert bid_json == (tmp_path / "bid.json").read_text()
    assert list(json.loads(bid_json)) == get_field_names(flexhall.Bid)

    outcome = json.loads(
        run_cli("simulate hall/site.toml --bid bid.json --hours 48 --seed 3 --json")
    )
    assert list(outcome) == get_field_names(flexhall.Outcome)
    assert outcome["feasible"]


def test_bid_report_escapes_names(run_cli, write_file, tmp_path):
    type_name = "<script>$^$ 訓練"  # HTML, Matplotlib math text, and non-Latin characters
    site_text = EXAMPLE_SITE_TEXT.replace("bt.C.36", type_name).replace('"W6"', '"<i>&"')
    write_file(site_text, name="site.toml")
    write_file(f"job_type,state,age_s\n{type_name},waiting,5\n", name="queue.csv")

    assert "for the next hour" in run_cli("bid site.toml --state queue.csv --report bid.html")

    report = (tmp_path / "bid.html").read_text(encoding="utf-8")
    assert "<script>" not in report
    assert "<i>" not in report
    last_figure = report[report.rindex("<svg") : report.rindex("</svg>") + len("</svg>")]
    assert type_name in "".join(ElementTree.fromstring(last_figure).itertext())


def test_bid_exits_with_2_for_missing_site(run_cli):
    assert "neither a file nor an example" in run_cli("bid missing.toml", expected_status=2)


def test_bid_exits_with_2_for_missing_signal(run_cli):
    assert "missing.csv" in run_cli("bid W6 --signal missing.csv", expected_status=2)


def test_bid_exits_with_3_and_writes_nothing_for_infeasible_workload(run_cli, write_file, tmp_path):
    write_file(EXAMPLE_SITE_TEXT.replace("nodes = 2", "nodes = 400"), name="site.toml")
    assert "even uncapped" in run_cli("bid site.toml --out bid.json", expected_status=3)
    assert not (tmp_path / "bid.json").exists()


def test_bid_does_not_overwrite_site_file(run_cli, write_file):
    site_path = write_file(EXAMPLE_SITE_TEXT, name="site.toml")
    assert "already used" in run_cli("bid site.toml --out ./site.toml", expected_status=2)
    assert site_path.read_text() == EXAMPLE_SITE_TEXT


def test_bid_reports_unparsable_number_without_repetition(run_cli, tmp_path):
    (tmp_path / "site.toml").write_text('[cluster]\nservers = "many"\n')
    error_output = run_cli("bid site.toml", expected_status=2)
    assert "should be a valid integer" in error_output
    assert "unable to parse" not in error_output
