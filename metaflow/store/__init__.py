"""Where runs are kept: their settings, inputs, scripts, journal, events and results; and what agents remember."""

from metaflow.store.lease import Changes, Lease, Taken
from metaflow.store.memory import Memory, Message, Place, Thread
from metaflow.store.runs import Entry, RunRow, Store

__all__ = ["Changes", "Entry", "Lease", "Memory", "Message", "Place", "RunRow", "Store", "Taken", "Thread"]
