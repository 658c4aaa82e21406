"""The documentation's examples run, its links resolve, and its generated pages are current."""

import importlib
import json
import re
import tomllib
from pathlib import Path

import pytest
from support import job_logs

from flexhall.bidding.readers.job_headers import SACCT_COMMAND
from flexhall.bidding.readers.squeue import SQUEUE_COMMAND
from flexhall.config import EXAMPLES, load_site

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
MARKDOWN_PATHS = sorted([*REPOSITORY_ROOT.glob("*.md"), *DOCS_DIRECTORY.rglob("*.md")])
GENERATED_PAGE_NAMES = ["api.md", "commands.md", "site-file.md"]


def read_code_blocks(page_name, language, section_title=None):
    """Return the fenced code blocks of a page, or of one of its second-level sections."""
    text = (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")
    if section_title is not None:
        text = text.partition(f"\n## {section_title}\n")[2].partition("\n## ")[0]
    code_blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert code_blocks, f"{page_name} has no {language} block in section {section_title!r}"
    return code_blocks


def read_commands(page_name):
    """Return the arguments of each flexhall command in a page's `sh` blocks."""
    script = "".join(read_code_blocks(page_name, "sh")).replace("\\\n", "")
    return [line.removeprefix("flexhall ") for line in script.splitlines()]


def run_python_example(page_name, section_title=None):
    """Execute the Python blocks of a page or section, and return their global variables."""
    variables = {"__name__": "example"}
    exec("\n".join(read_code_blocks(page_name, "python", section_title)), variables)
    return variables


def read_prose(path):
    """Return a Markdown file's text without its fenced code blocks."""
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_relative_links(path):
    """Return the target file and the anchor, which may be empty, of each relative link."""
    links = []
    for target in re.findall(r"\]\(([^)\s]+)\)", read_prose(path)):
        if "://" not in target:
            relative_path, _, anchor = target.partition("#")
            target_path = (path.parent / relative_path).resolve() if relative_path else path
            links.append((target_path, anchor))
    return links


def list_anchors(path):
    """Return the anchors that GitHub gives to the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def generated_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(REPOSITORY_ROOT / "scripts")
        return importlib.import_module("generate_reference").build_pages()


def test_bidding_tutorial_commands_run_in_order(run_cli, tmp_path):
    sacct_table = job_logs.format_sacct(job_logs.generate_jobs())
    sacct_table.to_csv(tmp_path / "jobs.psv", sep="|", index=False)
    (tmp_path / "queue.txt").write_text(job_logs.SQUEUE_OUTPUT)
    import_command, bid_command, simulate_command, state_command = read_commands(
        "tutorials/bidding.md"
    )

    run_cli(import_command)
    assert (tmp_path / "import.html").read_text(encoding="utf-8").count("<svg") == 1
    assert "servers = 40, cores_per_node = 32" in run_cli(bid_command)
    assert re.search(r"Verdict +feasible", run_cli(simulate_command))
    assert json.loads(run_cli(f"{state_command} --json"))["check"]["from_state"]


def test_bidding_tutorial_python_example_offers_reserve():
    assert run_python_example("tutorials/bidding.md")["bid"].reserve_kw > 0


def test_cooling_tutorial_runs_in_order(run_cli):
    outputs = [run_cli(command) for command in read_commands("tutorials/cooling.md")]
    _, ingest_output, _, suggest_output, *_ = outputs
    assert "19,627 rows" in ingest_output
    assert "Advice for plant: explore" in suggest_output

    # The Python example continues the campaign that the commands created.
    assert run_python_example("tutorials/cooling.md")["best_advice"].power.expected < 200


def test_cooling_tutorial_site_file_gives_fallback_without_log(run_cli, tmp_path):
    (site_toml,) = read_code_blocks("tutorials/cooling.md", "toml")
    (tmp_path / "site.toml").write_text(site_toml)
    output = run_cli("cooling suggest site.toml it_load_kw=1 wet_bulb_c=1 --json")
    assert json.loads(output)["kind"] == "fallback"


@pytest.mark.parametrize(
    "section_title", ["A scheduling policy", "A market program"], ids=["policy", "program"]
)
def test_custom_bidding_example_offers_reserve(section_title):
    assert run_python_example("guides/extending.md", section_title)["bid"].reserve_kw > 0


def test_custom_cooling_model_example_finds_minimum():
    study = run_python_example("guides/extending.md", "A cooling model")["study"]
    assert study.methods[0].best_setpoints == pytest.approx({"x": -2, "y": 0}, abs=0.3)


def test_study_example_finds_minimum():
    study = run_python_example("guides/cooling-study.md")["study"]
    assert study.methods[0].best_setpoints == pytest.approx({"x": 1, "y": 3}, abs=0.2)


@pytest.mark.parametrize(
    ("page_name", "command"),
    [("guides/job-logs.md", SACCT_COMMAND), ("tutorials/bidding.md", SQUEUE_COMMAND)],
    ids=["sacct", "squeue"],
)
def test_slurm_command_matches_error_hint(page_name, command):
    assert command in read_code_blocks(page_name, "text")[0]


@pytest.mark.parametrize(
    "page_name", ["reference/markets.md", "guides/service.md", "guides/slurm.md"]
)
def test_toml_examples_load_as_site_tables(page_name, tmp_path):
    site_path = tmp_path / "site.toml"
    for example in read_code_blocks(page_name, "toml"):
        site_path.write_text(EXAMPLES["W6"].read_text() + example)
        site = load_site(site_path)
        for table_name, table in tomllib.loads(example).items():
            assert getattr(site, table_name).model_fields_set >= set(table)


@pytest.mark.parametrize(
    "path", MARKDOWN_PATHS, ids=lambda path: path.relative_to(REPOSITORY_ROOT).as_posix()
)
def test_relative_links_resolve(path):
    for target_path, anchor in list_relative_links(path):
        assert target_path.exists(), f"{target_path} does not exist"
        if anchor:
            heading_count = list_anchors(target_path).count(anchor)
            assert heading_count == 1, f"{target_path} has {heading_count} headings for #{anchor}"


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_relative_links(REPOSITORY_ROOT / "README.md")}
    page_paths = {path.resolve() for path in DOCS_DIRECTORY.rglob("*.md")}
    assert page_paths - linked_paths == set()


@pytest.mark.parametrize("page_name", GENERATED_PAGE_NAMES)
def test_generated_page_is_current(page_name, generated_pages):
    committed_text = (DOCS_DIRECTORY / "reference" / page_name).read_text(encoding="utf-8")
    assert committed_text == generated_pages[page_name].render_text(), "run `make docs`"


@pytest.mark.parametrize("page_name", GENERATED_PAGE_NAMES)
def test_generated_page_describes_every_name(page_name, generated_pages):
    assert generated_pages[page_name].undocumented_names == []
