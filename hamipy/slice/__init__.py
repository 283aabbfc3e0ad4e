"""A typed view of slices: their limits, their cache files, and changing them from outside."""

from hamipy.slice.cache import CacheError, CacheFile, read_cache
from hamipy.slice.config import (
    LimitError,
    SliceConfig,
    load_config,
    nest_environment,
    parse_cores,
    parse_size,
    prepare_cache,
)
from hamipy.slice.model import Card, Failure, Holder, Kinds, Modes, Process, Snapshot, Use
from hamipy.slice.parking import ParkError, park, resume

__all__ = [
    "CacheError",
    "CacheFile",
    "Card",
    "Failure",
    "Holder",
    "Kinds",
    "LimitError",
    "Modes",
    "ParkError",
    "Process",
    "SliceConfig",
    "Snapshot",
    "Use",
    "load_config",
    "nest_environment",
    "park",
    "parse_cores",
    "parse_size",
    "prepare_cache",
    "read_cache",
    "resume",
]
