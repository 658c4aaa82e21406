"""HTML reports of a campaign's status and savings."""

from flexhall.config import Site
from flexhall.cooling.analysis.savings import Savings
from flexhall.cooling.analysis.status import Status
from flexhall.reports.cooling import figures, summary
from flexhall.reports.html import inline_svg, write_html_report
from flexhall.reports.terminal import format_percent_range
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import SAVINGS_REPORT, STATUS_REPORT
from flexhall.utils.text import format_number

_FILTERS = {
    "number": format_number,
    "percent_range": format_percent_range,
    "describe_accuracy": summary.describe_accuracy,
    "describe_baseline": summary.describe_baseline,
    "describe_limit": summary.describe_limit,
    "describe_log": summary.describe_log,
}


def status_report(path: PathLike, site: Site, status: Status) -> None:
    """Write a campaign's status as a self-contained HTML file.

    Args:
        path: The file to write.
        site: The campaign's site.
        status: The result of `Campaign.status`.
    """
    power_name = summary.format_power_name(site)
    write_html_report(
        path,
        STATUS_REPORT,
        "status.html",
        _FILTERS,
        site=site,
        status=status,
        power_name=power_name,
        context=summary.format_context(status.context),
        effects_svg=inline_svg(figures.plot_effects(status)) if status.effects else None,
        trials_svg=inline_svg(figures.plot_trials(status, power_name)) if status.trials else None,
    )


def savings_report(path: PathLike, site: Site, savings: Savings) -> None:
    """Write a campaign's savings as a self-contained HTML file.

    Args:
        path: The file to write.
        site: The campaign's site.
        savings: The result of `Campaign.savings`.
    """
    write_html_report(
        path,
        SAVINGS_REPORT,
        "savings.html",
        _FILTERS,
        site=site,
        savings=savings,
        power_name=summary.format_power_name(site),
        daily_power_svg=inline_svg(figures.plot_daily_power(savings)) if savings.days else None,
    )
