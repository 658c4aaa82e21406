def test_init_does_not_overwrite_site_file(run_cli, tmp_path):
    run_cli("init")
    original_text = (tmp_path / "site.toml").read_text()
    assert "already exists" in run_cli("init --from W4", expected_status=2)
    assert (tmp_path / "site.toml").read_text() == original_text
