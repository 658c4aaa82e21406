import flexhall


def test_demo_reports_results_and_assumptions(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("flexhall.cli.demo.TRIAL_COUNT", 30)
    output = run_cli("demo --out demo")

    bid = flexhall.load_bid(tmp_path / "demo/bid.json")
    bid_report = (tmp_path / "demo/bid.html").read_text(encoding="utf-8")
    for expected_text in (
        f"{bid.reserve_kw:g} kW",
        f"{bid.check.saving_share:.1%}",
        "synthetic",
        "Assumed prices",
    ):
        assert expected_text in output
        assert expected_text in bid_report
    assert bid_report.count("<svg") == 4

    assert "less than its baseline, which is statistically significant" in output
    assert "<h2>Trials</h2>" in (tmp_path / "demo/cooling.html").read_text(encoding="utf-8")
