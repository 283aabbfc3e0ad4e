"""The store as kubectl would show it."""

from hamipy.queues.views.objects import Item, Snapshot
from hamipy.queues.views.selection import Query, parse_query

__all__ = ["Item", "Query", "Snapshot", "parse_query"]
