"""Map any spelling of a point's name to its canonical name."""

from functools import lru_cache

from flexhall.config import CoolingConfig
from flexhall.utils.text import compact_name, normalize_name

_MAX_CACHED_SPELLINGS = 100_000


class PointResolver:
    """Resolve point names, ignoring case, punctuation and word breaks.

    The canonical name of a setpoint, context variable or meter is the site file's spelling. The
    site file gives constraint sensors as patterns, so theirs is the first spelling resolved.

    Attributes:
        resolve_name: Returns the canonical name for a spelling, or None if the site file does not
            name that point.
    """

    def __init__(self, cooling: CoolingConfig) -> None:
        self._limits = cooling.limits
        self._names_by_key = {
            normalize_name(name): name
            for name in (*cooling.input_names, *cooling.power_column_names)
        }
        self._names_by_compact_key = {
            compact_name(key): name for key, name in self._names_by_key.items()
        }
        self.resolve_name = lru_cache(_MAX_CACHED_SPELLINGS)(self._resolve_uncached_name)

    def _resolve_uncached_name(self, spelling: str) -> str | None:
        key = normalize_name(spelling)
        if name := self._names_by_key.get(key) or self._names_by_compact_key.get(compact_name(key)):
            return name
        if key and any(limit.matches_sensor(spelling) for limit in self._limits):
            return self._names_by_key.setdefault(key, spelling)
        return None
