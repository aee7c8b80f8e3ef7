"""Every object is a row of one SQLite file. Reading creates nothing."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from attrs import define, field

from rayinfra.provider import STAMP, Conflict, Gone, ProviderError
from rayinfra_local import full_disk
from rayinfra_local.folder import Folder

FORMAT = 1
_PATIENCE_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE objects (
        kind TEXT NOT NULL, name TEXT NOT NULL, uid TEXT NOT NULL UNIQUE,
        version INTEGER NOT NULL, generation INTEGER NOT NULL, created_at REAL NOT NULL,
        deleting INTEGER NOT NULL, controller TEXT NOT NULL, stack TEXT,
        marks TEXT NOT NULL, body TEXT NOT NULL, state TEXT NOT NULL, private TEXT NOT NULL,
        PRIMARY KEY (kind, name))""",
    "CREATE TABLE revision (number INTEGER NOT NULL)",
    "INSERT INTO revision VALUES (0)",
    f"PRAGMA user_version = {FORMAT}",
)
_SELECT = (
    "SELECT kind, name, uid, version, generation, created_at, controller, deleting, "
    "marks, body, state FROM objects WHERE "
)


@define
class Row:
    """`body` is what was declared, and `state` is what has become of it."""

    kind: str
    name: str
    uid: str = field(factory=lambda: str(uuid.uuid4()))
    version: int = 0
    generation: int = 1
    created_at: float = field(factory=time.time)
    controller: str = ""
    deleting: bool = False
    marks: dict[str, str] = field(factory=dict)
    body: dict[str, Any] = field(factory=dict, repr=False)
    state: dict[str, Any] = field(factory=dict)


def _decode(values: Sequence[Any]) -> Row:
    kind, name, uid, version, generation, created_at, controller, deleting, *texts = values
    marks, body, state = map(json.loads, texts)
    return Row(
        kind, name, uid, version, generation, created_at, controller, bool(deleting),
        marks, body, state,
    )  # fmt: skip


def _editable(row: Row) -> tuple[Any, ...]:
    texts = (json.dumps(part, sort_keys=True) for part in (row.marks, row.body, row.state))
    return (row.generation, row.deleting, _stack(row.marks), *texts)


def _stack(marks: Mapping[str, str]) -> str | None:
    """The stack that a stamp of any format names."""
    try:
        return str(json.loads(marks[STAMP])["stack"])
    except (ValueError, TypeError, KeyError):
        return None


class Database:
    """Threads share one connection, and take turns."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._turn = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened: tuple[int, int] | None = None

    def revision(self) -> int:
        """A number that moves with every write."""
        return next((int(number) for (number,) in self._read("SELECT number FROM revision")), 0)

    def get(self, kind: str, name: str) -> Row | None:
        return next(map(_decode, self._read(_SELECT + "kind = ? AND name = ?", kind, name)), None)

    def find(self, uid: str) -> Row | None:
        return next(map(_decode, self._read(_SELECT + "uid = ?", uid)), None)

    def rows(self, kind: str, stack: str | None = None) -> list[Row]:
        query = _SELECT + "kind = ? AND (? IS NULL OR stack = ?) ORDER BY name"
        return [_decode(values) for values in self._read(query, kind, stack, stack)]

    def marked(self, kind: str, mark: str, stack: str | None = None) -> list[Row]:
        query = _SELECT + "kind = ? AND (? IS NULL OR stack = ?) AND json_type(marks, ?) NOT NULL"
        return [_decode(values) for values in self._read(query, kind, stack, stack, f"$.{mark}")]

    def changes(self, kind: str, since: int) -> tuple[int, list[Row], set[str]]:
        """At one moment: the revision, the rows written after `since`, and the uids of all."""
        with self._turn, self.folder.explaining(sqlite3.Error):
            connection = self._connect(create=False)
            if connection is None:
                return 0, [], set()
            with _transaction(connection, "BEGIN"):
                written = self._read(_SELECT + "kind = ? AND version > ?", kind, since)
                uids = self._read("SELECT uid FROM objects WHERE kind = ?", kind)
                return self.revision(), list(map(_decode, written)), {uid for (uid,) in uids}

    def private(self, uid: str) -> dict[str, Any]:
        """What was stored with an object at its creation, and is never shown."""
        for (text,) in self._read("SELECT private FROM objects WHERE uid = ?", uid):
            return dict(json.loads(text))
        raise Gone(f"the object {uid} no longer exists")

    @contextmanager
    def writing(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction, which those inside it join."""
        with self._turn, self.folder.explaining(sqlite3.Error):
            connection = self._connect(create)
            if connection is None:
                raise Gone(f"{self.folder.database} no longer exists")
            if not connection.in_transaction:
                self._see_to_room(connection)
            with _transaction(connection, "BEGIN IMMEDIATE"):
                yield connection

    def _see_to_room(self, connection: sqlite3.Connection) -> None:
        short = full_disk.is_short(self.folder)
        if short and full_disk.is_full(self.folder):
            full_disk.make_room(self.folder)
        # A journal in memory needs no room, but does not survive a crash in the middle of a write.
        connection.execute(f"PRAGMA journal_mode = {'MEMORY' if short else 'DELETE'}")

    def insert(self, row: Row, private: Mapping[str, Any] | None = None) -> Row:
        with self.writing(create=True) as connection:
            if self.get(row.kind, row.name):
                raise Conflict(f"{row.kind} {row.name} already exists")
            row.version = self._next_revision(connection)
            fixed = (row.kind, row.name, row.uid, row.version, row.created_at, row.controller)
            connection.execute(
                "INSERT INTO objects (kind, name, uid, version, created_at, controller, private, "
                f"generation, deleting, stack, marks, body, state) VALUES ({', '.join('?' * 13)})",
                (*fixed, json.dumps(private or {}), *_editable(row)),
            )
        return row

    @contextmanager
    def editing(self, kind: str, name: str, uid: str, version: str | None = None) -> Iterator[Row]:
        """The current row, which is stored afterwards if it has been changed."""
        with self.writing() as connection:
            row = self.get(kind, name)
            if row is None:
                raise Gone(f"{kind} {name} no longer exists")
            if row.uid != uid or version not in (None, str(row.version)):
                raise Conflict(f"{kind} {name} has changed since it was read")
            before = _editable(row)
            yield row
            if (after := _editable(row)) != before:
                row.version = self._next_revision(connection)
                connection.execute(
                    "UPDATE objects SET generation = ?, deleting = ?, stack = ?, marks = ?, "
                    "body = ?, state = ?, version = ? WHERE uid = ?",
                    (*after, row.version, uid),
                )

    def remove(self, uid: str) -> None:
        with self.writing() as connection:
            connection.execute("DELETE FROM objects WHERE uid = ?", (uid,))
            self._next_revision(connection)

    def close(self) -> None:
        with self._turn:
            if self._connection is not None:
                self._connection.close()
            self._connection = self._opened = None

    def _next_revision(self, connection: sqlite3.Connection) -> int:
        connection.execute("UPDATE revision SET number = number + 1")
        return self.revision()

    def _read(self, query: str, *values: Any) -> list[Any]:
        with self._turn, self.folder.explaining(sqlite3.Error):
            connection = self._connect(create=False)
            return connection.execute(query, values).fetchall() if connection else []

    def _file(self) -> tuple[int, int] | None:
        """Changes when the file is replaced, or this process forks: both spoil a connection."""
        try:
            return os.getpid(), os.stat(self.folder.database).st_ino
        except FileNotFoundError:
            return None

    def _connect(self, create: bool) -> sqlite3.Connection | None:
        if self._connection and (self._connection.in_transaction or self._opened == self._file()):
            return self._connection
        self.close()
        if create:
            self.folder.make()
        elif self._file() is None:
            return None
        connection = sqlite3.connect(
            f"{self.folder.database.as_uri()}?mode={'rwc' if create else 'rw'}",
            _PATIENCE_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            if self._prepare(connection, create):
                self._connection, self._opened = connection, self._file()
        finally:
            if self._connection is None:
                connection.close()
        return self._connection

    def _prepare(self, connection: sqlite3.Connection, create: bool) -> bool:
        """Check the format, and make the tables if asked to. False if there are none."""
        connection.execute("PRAGMA synchronous = NORMAL")
        # Deleted rows hold secrets.
        connection.execute("PRAGMA secure_delete = ON")
        with _transaction(connection, "BEGIN IMMEDIATE" if create else "BEGIN"):
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise ProviderError(
                    f"{self.folder.database} has format {found}, from a newer rayinfra; this one "
                    f"reads format {FORMAT}. Upgrade rayinfra, or set RAYINFRA_HOME to another "
                    "folder."
                )
            if create and not found:
                self.folder.database.chmod(0o600)
                for statement in _SCHEMA:
                    connection.execute(statement)
        return create or bool(found)


@contextmanager
def _transaction(connection: sqlite3.Connection, begin: str) -> Iterator[None]:
    if connection.in_transaction:
        yield
        return
    try:
        connection.execute(begin)
        yield
        connection.commit()
    finally:
        connection.rollback()


class Mirror:
    """A copy of the rows of one kind. Refreshing it is cheap while nothing is written."""

    def __init__(self, database: Database, kind: str) -> None:
        self._database, self._kind = database, kind
        self._revision = 0
        self.rows: dict[str, Row] = {}

    def refresh(self) -> tuple[list[Row], list[Row]]:
        """The rows that have been written, and those that have been removed."""
        revision = self._database.revision()
        if revision == self._revision:
            return [], []
        # A lower revision means that the folder was removed and made again.
        since = self._revision if revision > self._revision else 0
        self._revision, written, uids = self._database.changes(self._kind, since)
        removed = [self.rows.pop(uid) for uid in self.rows.keys() - uids]
        self.rows.update((row.uid, row) for row in written)
        return written, removed
