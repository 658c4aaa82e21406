"""Every command refuses to replace a user's file, before it computes or writes anything."""

from pathlib import Path

import pytest
from support.synthetic_plant import make_site

import flexhall
from flexhall.config import format_site_file

USER_TEXT = "irreplaceable"
SAVED_TRACE = Path(__file__).parents[1] / "saved" / "trace-2"


@pytest.mark.parametrize(
    ("command", "user_file_name"),
    [
        ("bid W6 --out jobs.csv", "jobs.csv"),
        ("bid W6 --out new.json --report site.db", "site.db"),
        ("simulate W6 --bid bid.json --report site.db", "site.db"),
        ("backtest W6 --out jobs.csv", "jobs.csv"),
        ("backtest W6 --report site.db", "site.db"),
        pytest.param(f"settle {SAVED_TRACE} --report site.db", "site.db", id="settle"),
        ("import jobs.swf --replace", "site.toml"),
        ("import jobs.swf --replace", "site.jobs.parquet"),
        ("import jobs.swf --report site.db", "site.db"),
        ("init --from plant", "history.csv"),
        ("demo --out .", "savings.html"),
        ("surrogate train samples --out site.db", "site.db"),
        ("surrogate train samples --out model", "model.checkpoint"),
        ("cooling study plant --out .", "results.csv"),
        ("cooling study plant --report site.db", "site.db"),
    ],
)
def test_command_refuses_user_file_before_computing(command, user_file_name, run_cli, monkeypatch):
    for function_name in ("bid", "simulate", "backtest", "settle", "study"):
        monkeypatch.setattr(flexhall, function_name, lambda *_, **__: pytest.fail("computed"))
    flexhall.Bid(100, 10).save("bid.json")
    Path(user_file_name).write_text(USER_TEXT)

    error = run_cli(command, expected_status=2)

    assert f"{user_file_name} already exists" in error
    assert Path(user_file_name).read_text() == USER_TEXT
    assert {path.name for path in Path().iterdir()} == {"bid.json", user_file_name}


@pytest.mark.parametrize(
    "command",
    [
        "import jobs.swf --report site.jobs.parquet",
        "import site.jobs.parquet --replace",
        "surrogate train samples --start-from model --out model",
        "cooling study plant --out study --report study/results.csv",
    ],
)
def test_command_refuses_path_that_it_already_uses(command, run_cli):
    assert "already used" in run_cli(command, expected_status=2)


def test_report_replaces_only_report_of_same_kind(run_cli):
    Path("site.toml").write_text(format_site_file(make_site("site.db")))
    for _ in range(2):
        run_cli("cooling savings site.toml --report page.html")

    error = run_cli("bid W6 --report page.html", expected_status=2)

    assert "page.html already exists and is not a bid report" in error
