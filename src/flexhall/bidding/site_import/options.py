"""The options of an import, which supply what a job log does not contain."""

from typing import Literal

from flexhall.config import Locale
from flexhall.config.section import define_key


class ImportOptions(Locale):
    """The keyword arguments of `import_site`. None means inferred from the files, or assumed."""

    servers: int | None = define_key("Nodes in the cluster.", None, ge=1)
    cores_per_node: float | None = define_key("Cores of one node.", None, gt=0)
    gpus_per_node: int | None = define_key("GPUs of one node, for a sweep.", None, ge=1)
    idle_power_w: float | None = define_key("Power of an idle node.", None, ge=0)
    busy_power_w: float | None = define_key("Power of a busy node, uncapped.", None, gt=0)
    capped_power_w: float | None = define_key("Power of a busy node at the lowest cap.", None, gt=0)
    capped_speed_share: float | None = define_key(
        "Relative speed at the lowest cap, such as 0.8.", None, gt=0, le=1
    )
    curve: str | None = define_key("The sweep's workload that is most like the site's jobs.", None)
    max_throughput_loss_share: float | None = define_key(
        "Acceptable loss of throughput, such as 0.02.", None, ge=0, lt=1
    )
    utilization: float | None = define_key(
        "Utilization, for a FlexDC workload with no experiment file.", None, gt=0, le=1
    )
    time_limits: Literal["fixed", "extended"] = define_key(
        "Whether the time limits of capped jobs are extended.", "fixed"
    )
    columns: list[str] | None = define_key("The column names of a log with no header.", None)
