"""Keeping clusters from being reaped while they are about to be used."""

from __future__ import annotations

import contextlib
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from attrs import field, frozen

from rayinfra.lifecycle.claims import CLAIMABLE, HOLD_SECONDS, Claim, Claims, Hold
from rayinfra.lifecycle.errors import Conflict, RayInfraError
from rayinfra.lifecycle.live import Live
from rayinfra.lifecycle.store import write_if_there
from rayinfra.planning.admission import marks_after_marking
from rayinfra.protocols import Backend


@frozen
class Ticket:
    cluster: str
    purpose: str
    session: bool = False
    token: str = field(factory=lambda: uuid.uuid4().hex[:12])


class Holds:
    """Holds that stay fresh for as long as this process lives, and lapse soon after it dies."""

    def __init__(self, store: Backend, stack: str) -> None:
        self._store, self._stack = store, stack
        self._tickets: set[Ticket] = set()
        self._reserved: dict[str, tuple[Ticket, set[str]]] = {}
        self._turns: dict[str, threading.RLock] = defaultdict(threading.RLock)
        self._closed = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def turn(self, name: str) -> threading.RLock:
        """This process's threads take turns at a cluster, rather than conflict."""
        return self._turns[name]

    def marks(self, claims: Claims, ticket: Ticket, claim: Claim | None = None) -> dict[str, str]:
        """The marks that take a hold. They are to be written by compare-and-swap."""
        now = self._store.now()
        hold = Hold(self._stack, ticket.purpose, now + HOLD_SECONDS, ticket.session)
        return (claims.claimed(claim) if claim else claims).held(ticket.token, hold, now).marks()

    def write(self, cluster: Live, marks: Mapping[str, str]) -> Live:
        """Admission sees this write too, and what it does then is no drift either."""
        written = self._store.annotate(cluster, marks)
        if admitted := marks_after_marking(self._store.dialect, cluster, written):
            with contextlib.suppress(Conflict):  # then it counts as drift
                return self._store.annotate(written, admitted)
        return written

    def keep(self, ticket: Ticket) -> Ticket:
        self._tickets.add(ticket)
        return ticket

    def take(self, ticket: Ticket) -> Live | None:
        """Hold a cluster that exists. None if it is gone, or going."""
        cluster = self._edit(ticket, lambda claims: self.marks(claims, ticket))
        if cluster:
            self.keep(ticket)
        return cluster

    def drop(self, ticket: Ticket) -> bool:
        """False if the cluster has gone meanwhile."""
        with self.turn(ticket.cluster):
            self._tickets.discard(ticket)
            now = self._store.now()
            return bool(self._edit(ticket, lambda claims: claims.let_go(ticket.token, now).marks()))

    def reserve(self, address: str, ticket: Ticket, users: Iterable[str]) -> None:
        """Keep a hold that has been taken until each of these is `served`."""
        self._reserved[address] = ticket, set(users)
        self.served(address, "")

    def served(self, address: str, user: str) -> None:
        with self.turn(address):
            if address in self._reserved:
                self._reserved[address][1].discard(user)
                if not self._reserved[address][1]:
                    self.drop(self._reserved.pop(address)[0])

    def close(self) -> None:
        self._closed.set()
        for ticket in list(self._tickets):
            with contextlib.suppress(RayInfraError):  # then it lapses
                self.drop(ticket)

    def _edit(self, ticket: Ticket, marks: Callable[[Claims], dict[str, str]]) -> Live | None:
        def write(cluster: Live) -> Live | None:
            return None if cluster.deleting else self.write(cluster, marks(Claims.of(cluster)))

        with self.turn(ticket.cluster):
            return write_if_there(self._store, CLAIMABLE, ticket.cluster, write)

    def _renew(self) -> None:
        while not self._closed.wait(HOLD_SECONDS / 3):
            self.renew()

    def renew(self) -> None:
        for ticket in list(self._tickets):
            with self.turn(ticket.cluster), contextlib.suppress(RayInfraError):
                if ticket in self._tickets:
                    self.take(ticket)
