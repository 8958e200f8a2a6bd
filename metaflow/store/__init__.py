"""Where runs are kept: their settings, inputs, scripts, journal, events and results."""

from metaflow.store.lease import Lease
from metaflow.store.runs import Entry, RunRow, Store

__all__ = ["Entry", "Lease", "RunRow", "Store"]
