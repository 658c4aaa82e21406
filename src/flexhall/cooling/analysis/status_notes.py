"""The diagnostics of a status: the cost of the constraints, and the limitations of the data."""

from flexhall.config import CoolingConfig
from flexhall.cooling.advisor.log_summary import LogSummary
from flexhall.cooling.analysis.baseline import MIN_BASELINE_DAYS, Baseline
from flexhall.cooling.analysis.effects import Effect, Setting
from flexhall.cooling.analysis.log_quality import LogStatistics
from flexhall.cooling.data.cleaning import format_unmonitored_note
from flexhall.diagnostics import Diagnostic
from flexhall.utils.text import format_list, format_number


def describe_constraint_cost(cooling: CoolingConfig, settings: list[Setting]) -> Diagnostic | None:
    """Compare the cheapest safe setting with the others from `compare_settings`."""
    if not settings:
        return None
    power_by_label = {setting.label: setting.power for setting in settings}
    is_certified = "cheapest certified" in power_by_label
    safe_label = "cheapest certified" if is_certified else "cheapest likely safe"
    power = power_by_label.get(safe_label)
    if power is None:
        return Diagnostic(
            "no_certified_setting",
            "No setpoints tried so far can be certified as safe now, so the cost of the limits is "
            "unknown.",
        )

    power_name = " - ".join(cooling.power_column_names)
    comparisons = []
    for label in ("cheapest tried", "fallback"):
        other_power = power_by_label[label]
        if other_power != power:
            comparisons.append(
                f"{abs(power / other_power - 1):.1%} {'more' if power > other_power else 'less'} "
                f"than at the {label} ({format_number(other_power)})"
            )
    if power > power_by_label["cheapest tried"]:
        code = "constraints_cost_energy"
        conclusion = "Satisfying the limits costs energy"
    else:
        code = "constraints_not_binding"
        conclusion = "The limits cost no energy so far"
    message = f"{conclusion}: at the {safe_label} setpoints, {power_name} is {format_number(power)}"
    if comparisons:
        message += f", which is {format_list(comparisons)}"
    if not is_certified:
        message += ". No setpoints tried so far have enough margin for advice now"
    return Diagnostic(code, f"{message}.", power=power)


def list_data_limitations(
    cooling: CoolingConfig,
    summary: LogSummary,
    log_quality: LogStatistics,
    baseline: Baseline | None,
    effects: list[Effect],
) -> list[str]:
    notes: list[str] = []
    if not cooling.setpoints:
        message = "The site file names no setpoint, so no advice can be given."
        notes.append(Diagnostic("no_setpoints", message))
    if not cooling.limits:
        message = "The site file sets no limit, so no advice can be certified as safe."
        notes.append(Diagnostic("no_limits", message))
    if not log_quality.rows:
        notes.append(Diagnostic("no_log", "There is no log, so advice starts from the fallback."))
    if log_quality.rows and log_quality.missing:
        message = f"The log has no {format_list(log_quality.missing)}."
        notes.append(Diagnostic("missing_points", message, points=log_quality.missing))
    if log_quality.rows and not log_quality.scored_rows:
        message = "The log has no complete row in which the plant is on and settled."
        notes.append(Diagnostic("no_usable_rows", message))
    if baseline is None:
        message = f"A baseline requires {MIN_BASELINE_DAYS} days of log from before the trials."
        notes.append(Diagnostic("no_baseline", message))
    if log_quality.unmonitored:
        notes.append(format_unmonitored_note(log_quality.unmonitored))
    insignificant_names = [
        effect.name for effect in effects if effect.power_share.low < 0 < effect.power_share.high
    ]
    if insignificant_names:
        names = format_list(insignificant_names, max_count=12)
        message = f"The effect of {names} on power is not statistically significant."
        notes.append(Diagnostic("insignificant_effects", message, setpoints=insignificant_names))
    return [*notes, *(warning.to_diagnostic() for warning in summary.identifiability_warnings)]
