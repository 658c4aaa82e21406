import flexhall


def test_simulate_exits_with_0_and_writes_outputs_for_infeasible_bid(run_cli, tmp_path):
    flexhall.Bid(power_kw=100, reserve_kw=5).save(tmp_path / "bid.json")
    output = run_cli("simulate W6 --bid bid.json --hours 24 --trace trace --report run.html")
    assert "not feasible" in output
    assert "not feasible" in (tmp_path / "run.html").read_text(encoding="utf-8")
    trace_file_names = {path.name for path in (tmp_path / "trace").iterdir()}
    assert trace_file_names == {"run.json", "power.csv", "types.csv", "jobs.csv"}
