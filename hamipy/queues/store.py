"""The SQLite store. Others in the group write it, so nothing read from it is ever executed."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hamipy.queues import schema1
from hamipy.queues.files import Home, Unavailable, is_disk_fault
from hamipy.queues.manifests.definitions import DEFAULT_QUEUE, Definition, read_queue
from hamipy.queues.model import Event, Job, Queue, QueueError, Spec, State

SCHEMA_VERSION = 2
KEPT_EVENTS = 10_000
BUSY_SECONDS = 60

_SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE definitions (
    kind TEXT, namespace TEXT, name TEXT, manifest TEXT NOT NULL, created REAL NOT NULL,
    PRIMARY KEY (kind, namespace, name));
CREATE TABLE jobs (
    uid TEXT NOT NULL UNIQUE, number INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT, namespace TEXT,
    name TEXT, owner INTEGER, created REAL, attached INTEGER, finished INTEGER, holding INTEGER,
    spec TEXT NOT NULL, state TEXT NOT NULL, UNIQUE (kind, namespace, name));
CREATE INDEX unfinished_jobs ON jobs (finished, holding);
CREATE TABLE manifests (
    uid TEXT PRIMARY KEY REFERENCES jobs (uid) ON DELETE CASCADE, manifest TEXT NOT NULL);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, job TEXT, namespace TEXT, kind TEXT,
    name TEXT, type TEXT, reason TEXT, message TEXT)
"""
_JOB = "uid, number, kind, namespace, name, owner, created, attached, spec, state"
Stored = TypeVar("Stored")


class Store:
    """One connection, which must be closed before a `fork` whose child opens another."""

    def __init__(self, home: Home | None = None, *, patient: bool = False) -> None:
        """A `patient` one, a supervisor's, waits in line to write, and is never only a copy."""
        self.home, self._patient = home or Home(), patient
        self.path = self.home.root / "queues.db"
        self.is_schema1 = False
        """As of the latest write."""
        if not self.path.exists():
            # SQLite gives its side files the mode of this one.
            os.close(self.home.open(self.path, os.O_RDONLY))
        self._connect()
        if not self._version():
            self._create()
        if (version := self._version()) not in (1, SCHEMA_VERSION):
            raise QueueError(
                f"{self.path} has schema version {version}, and this hamipy reads up to version "
                f"{SCHEMA_VERSION}: use the hamipy that wrote it, or another HAMIPY_HOME"
            )

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()

    def _connect(self, is_copy: bool = False) -> None:
        """Even reading needs side files. With no room for them, the store is read as it stands."""
        address, self._is_copy = self.path.as_uri() + "?mode=ro&immutable=1" * is_copy, is_copy
        with self._errors():
            self._db = sqlite3.connect(address, BUSY_SECONDS, isolation_level=None, uri=True)
        try:
            self._run("PRAGMA foreign_keys = ON")
            self._run("PRAGMA synchronous = FULL")
        except Unavailable as error:
            self._db.close()
            is_whole = True
            with contextlib.suppress(FileNotFoundError):  # The last to close the store removes it.
                is_whole = not Path(f"{self.path}-wal").stat().st_size
            if is_copy or self._patient or not (is_whole and is_disk_fault(error)):
                raise
            self._connect(is_copy=True)

    def catch_up(self) -> None:
        if self._is_copy:
            self._db.close()
            self._connect()

    def _version(self) -> int:
        return int(self._run("PRAGMA user_version")[0][0])

    def _create(self) -> None:
        # Changing the journal mode does not wait for a lock as other statements do.
        for tries_left in reversed(range(500)):
            try:
                self._run("PRAGMA journal_mode = WAL")
                break
            except Unavailable as error:
                if not tries_left or is_disk_fault(error):
                    raise
                time.sleep(0.02)
        with self.writing():
            if not self._version():
                for statement in _SCHEMA.split(";"):
                    self._run(statement)
                self.define(Definition("Queue", "", "default", DEFAULT_QUEUE))
                self._run(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def _migrate(self) -> None:
        """A supervisor of release 0.1.0 reads every job, so the rewriting waits for the last."""
        self.is_schema1 = self._version() == 1
        if not self.is_schema1:
            return
        old = self._run("SELECT uid FROM jobs WHERE NOT instr(spec, char(10)) ORDER BY finished")
        if not any(self.home.is_supervised(uid) for (uid,) in old):
            self.is_schema1 = False
            for job in self.jobs():
                self.rewrite(job, self.manifest(job.uid))
            self._run("DELETE FROM settings WHERE name = 'node'")
            self._run(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def _encode(self, record: object) -> str:
        named = msgspec.json.encode(record).decode()
        return f"{schema1.encode(record)}\n{named}" if self.is_schema1 else named

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.MsgspecError, ValueError, TypeError, LookupError) as error:
            if is_disk_fault(error):
                raise Unavailable(f"{self.path}: its disk is full or read-only") from error
            failure = Unavailable if "is locked" in str(error) else QueueError
            raise failure(f"cannot use the queues' store {self.path}: {error}") from error

    def _run(self, statement: str, *values: Any) -> list[Any]:
        with self._errors():
            return self._db.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        self._run(begin)
        try:
            yield
            self._run("COMMIT")
        finally:
            if self._db.in_transaction:
                self._run("ROLLBACK")

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        line = os.open(self.home.root, os.O_RDONLY)
        # Ctrl-Z in one terminal must not stop everybody's jobs.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        try:
            if self._patient:  # SQLite's own wait polls, which thousands of processes cannot do.
                fcntl.flock(line, fcntl.LOCK_EX)
            with self._transaction("BEGIN IMMEDIATE"):
                self._migrate()
                yield
        finally:
            os.close(line)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def revision(self) -> int:
        """Changes whenever another connection commits."""
        return int(self._run("PRAGMA data_version")[0][0])

    def setting(self, name: str, kind: type[Stored]) -> Stored | None:
        rows = self._run("SELECT value FROM settings WHERE name = ?", name)
        with self._errors():
            return _decode(rows[0][0], kind) if rows else None

    def put_setting(self, name: str, value: object) -> None:
        text = self._encode(value).partition("\n")[0]  # Release 0.1.0 takes no second line here.
        self._run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, text)

    def definitions(self, kind: str = "%") -> list[Definition]:
        rows = self._run("SELECT * FROM definitions WHERE kind LIKE ? ORDER BY rowid", kind)
        with self._errors():
            return [Definition(k, space, name, json.loads(m), t) for k, space, name, m, t in rows]

    def queues(self) -> dict[str, Queue]:
        return {found.name: read_queue(found.document) for found in self.definitions("Queue")}

    def define(self, definition: Definition) -> None:
        if self.is_schema1 and definition.kind == "Queue":
            schema1.check_queue(definition.manifest)
        self._run(
            "INSERT INTO definitions VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (kind, namespace, name) DO UPDATE SET manifest = excluded.manifest",
            *definition[:3],
            json.dumps(definition.manifest),
            time.time(),
        )

    def undefine(self, definition: Definition) -> None:
        key = definition[:3]
        self._run("DELETE FROM definitions WHERE (kind, namespace, name) = (?, ?, ?)", *key)

    def _jobs(self, condition: str, *values: Any) -> list[Job]:
        jobs = []
        rows = self._run(f"SELECT {_JOB} FROM jobs WHERE {condition} ORDER BY number", *values)
        with self._errors():
            for uid, number, kind, namespace, name, owner, created, attached, spec, state in rows:
                now = _decode(state, State)
                identity = uid, number, kind, namespace, name, owner, created
                progress = [*now.pods], now.status, now.wait
                jobs.append(Job(*identity, _decode(spec, Spec), *progress, bool(attached)))
        return jobs

    def jobs(self) -> list[Job]:
        return self._jobs("1")

    def unfinished(self) -> list[Job]:
        return self._jobs("finished = 0")

    def holding(self) -> list[Job]:
        return self._jobs("finished = 0 AND holding")

    def job(self, uid: str) -> Job | None:
        return next(iter(self._jobs("uid = ?", uid)), None)

    def named(self, kind: str, namespace: str, name: str) -> Job | None:
        found = self._jobs("(kind, namespace, name) = (?, ?, ?)", kind, namespace, name)
        return next(iter(found), None)

    def old_runs(self, owner: int, keep: int) -> list[str]:
        """A user's finished jobs of `hamipy run`, but for the newest."""
        statement = (
            "SELECT uid FROM jobs WHERE finished = 1 AND attached AND owner = ?"
            " ORDER BY number DESC LIMIT -1 OFFSET ?"
        )
        return [uid for (uid,) in self._run(statement, owner, keep)]

    def manifest(self, uid: str) -> dict[str, Any]:
        rows = self._run("SELECT manifest FROM manifests WHERE uid = ?", uid)
        with self._errors():
            return dict(json.loads(rows[0][0])) if rows else {}

    def add(self, job: Job, manifest: dict[str, Any]) -> None:
        """Gives the job its number."""
        identity = job.uid, job.kind, job.namespace, job.name, job.owner, job.created, job.attached
        self._run("INSERT INTO jobs VALUES (?, NULL, ?, ?, ?, ?, ?, ?, 0, 0, '', '')", *identity)
        job.number = self._run("SELECT last_insert_rowid()")[0][0]
        self.rewrite(job, manifest)

    def rewrite(self, job: Job, manifest: dict[str, Any]) -> None:
        records = self._encode(job.spec), self._encode(job.state)
        self._run("UPDATE jobs SET spec = ?, state = ? WHERE uid = ?", *records, job.uid)
        self._run("INSERT OR REPLACE INTO manifests VALUES (?, ?)", job.uid, json.dumps(manifest))

    def save(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            values = job.finished, job.is_holding, self._encode(job.state), job.uid
            self._run("UPDATE jobs SET finished = ?, holding = ?, state = ? WHERE uid = ?", *values)

    def remove(self, uid: str) -> None:
        self._run("DELETE FROM jobs WHERE uid = ?", uid)

    def events(self) -> list[Event]:
        return [Event(*row[1:]) for row in self._run("SELECT * FROM events ORDER BY number")]

    def record(self, events: Sequence[Event]) -> None:
        for event in events:
            self._run("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", *event)
        if events:
            self._run("DELETE FROM events WHERE number <= last_insert_rowid() - ?", KEPT_EVENTS)


def _decode(text: str, kind: type[Stored]) -> Stored:
    if text.endswith("]"):
        return msgspec.convert(schema1.named(json.loads(text), kind), kind)
    return msgspec.json.decode(text.rpartition("\n")[2], type=kind)
