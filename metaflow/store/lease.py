"""The right to write to a run. One process at a time has it.

Every write checks the lease in its own transaction, so a process that was frozen and replaced writes nothing.
"""

import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from metaflow.errors import StoreError, UsageError
from metaflow.store import owners
from metaflow.store.database import Cursor, Database
from metaflow.store.memory import Message, add_messages
from metaflow.store.runs import Entry, put_document
from metaflow.usage import Usage

LEASE_SECONDS = 15.0
_RENEW_SECONDS = 1.0


class Lease:
    def __init__(self, database: Database, run: str) -> None:
        """Take the run, or raise UsageError naming who has it."""
        self.run = run
        self.on_stop: Callable[[], object] = lambda: None
        """Called from another thread when somebody asks the run to stop, or has taken it over."""
        self._db, self._owner = database, owners.new_owner()
        self._released = threading.Event()
        self.usage, self.last_entry, self.last_event = database.write(self._take)
        # A thread, because the event loop may be held up by an import or a large input.
        threading.Thread(target=self._renew, daemon=True, name="metaflow-lease").start()

    def _take(self, cursor: Cursor) -> tuple[Usage, int, int]:
        cursor.execute("UPDATE runs SET stop = stop WHERE id = ?", (self.run,))  # locks the row
        rows = cursor.execute("SELECT owner, lease_until, usage, held FROM runs WHERE id = ?", (self.run,)).fetchall()
        if not rows:
            raise UsageError(f"Run {self.run} was deleted. `metaflow runs` lists the others.")
        owner, until, spent, held = rows[0]
        if owners.holds(owner, until):
            raise UsageError(
                f"Run {self.run} is already running, in {owners.describe(owner)}. Wait for it to finish, or stop it."
            )
        # What a killed owner had in flight may have been billed, so it counts.
        usage = Usage(**json.loads(spent)) + Usage(**json.loads(held))
        cursor.execute(
            "UPDATE runs SET owner = ?, lease_until = ?, stop = 0, usage = ?, held = '{}' WHERE id = ?",
            (self._owner, time.time() + LEASE_SECONDS, json.dumps(usage.to_json()), self.run),
        )
        entry, event = (
            cursor.execute(f"SELECT MAX(seq) FROM {table} WHERE run = ?", (self.run,)).fetchall()[0][0] or 0
            for table in ("journal", "events")
        )
        return usage, entry, event

    def _renew(self) -> None:
        def renew(cursor: Cursor) -> bool:
            mine = (self.run, self._owner)
            until = time.time() + LEASE_SECONDS
            cursor.execute("UPDATE runs SET lease_until = ? WHERE id = ? AND owner = ?", (until, *mine))
            return bool(cursor.execute("SELECT 1 FROM runs WHERE id = ? AND owner = ? AND stop = 0", mine).fetchall())

        while not self._released.wait(_RENEW_SECONDS):
            with suppress(StoreError):  # the run's own next write reports it
                if not self._db.write(renew) and not self._released.is_set():
                    self.on_stop()

    def commit(
        self,
        *,
        status: str,
        usage: Usage,
        held: Usage,
        entries: Sequence[Entry] = (),
        events: Sequence[Any] = (),
        documents: Sequence[tuple[str, str, Any]] = (),
        messages: Sequence[Message] = (),
    ) -> None:
        """Write all of it, durably, or none of it. A document is `(kind, name, data)`."""
        totals = (status, json.dumps(usage.to_json()), json.dumps(held.to_json()), time.time(), self.run, self._owner)

        def work(cursor: Cursor) -> None:
            cursor.execute(
                "UPDATE runs SET status = ?, usage = ?, held = ?, updated = ? WHERE id = ? AND owner = ?", totals
            )
            if cursor.rowcount != 1:
                raise StoreError(f"Another process took over run {self.run}, so this one stopped.")
            if entries:
                rows = [(self.run, *entry) for entry in entries]
                cursor.executemany("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            if events:  # one row for the whole group: a row each would double the cost of a call
                cursor.execute(
                    "INSERT INTO events VALUES (?, ?, ?)", (self.run, self.last_event + 1, json.dumps(events))
                )
            for document in documents:
                put_document(cursor, self.run, *document)
            if messages:
                add_messages(cursor, self.run, messages)

        self._db.write(work)
        self.last_event += bool(events)

    @property
    def released(self) -> bool:
        return self._released.is_set()

    def release(self) -> None:
        self._released.set()
        with suppress(StoreError):  # then it runs out
            self._db.write(
                lambda c: c.execute("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", (self.run, self._owner))
            )
