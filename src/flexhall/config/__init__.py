"""The site file: its schema, validation, loading and writing."""

from flexhall.config.cluster import JobType
from flexhall.config.cooling import MODELS, CoolingConfig, Limit, Setpoint
from flexhall.config.loading import EXAMPLES, load_site
from flexhall.config.market import Market, MarketRules
from flexhall.config.meter import Meter
from flexhall.config.operations import FollowConfig
from flexhall.config.site import Site
from flexhall.config.table_settings import Locale, SignalSettings
from flexhall.config.validation import validate_section
from flexhall.config.writing import format_site_file

__all__ = [
    "EXAMPLES",
    "MODELS",
    "CoolingConfig",
    "FollowConfig",
    "JobType",
    "Limit",
    "Locale",
    "Market",
    "MarketRules",
    "Meter",
    "Setpoint",
    "SignalSettings",
    "Site",
    "format_site_file",
    "load_site",
    "validate_section",
]
