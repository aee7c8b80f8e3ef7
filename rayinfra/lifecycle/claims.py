"""Claims: the mark by which users of a cluster keep it from being reaped."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rayinfra.lifecycle.live import CLAIMS, CLUSTER, Live, reading
from rayinfra.lifecycle.stamps import to_json

CLAIMS_FORMAT = 1
HOLD_SECONDS = 60
# The kind of object that claims and holds are written to.
CLAIMABLE = CLUSTER
# A claim that nobody renewed for this long past its own idle TTL stops counting.
_CLAIM_GRACE = 86400


@dataclass(frozen=True)
class Claim:
    """A stack's interest in a shared cluster. It lasts until the stack releases it."""

    stack: str
    address: str
    idle_ttl: int
    at: float
    prevent_destroy: bool = False
    depends_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hold:
    """A fresh claim: the cluster is in use until `until`, although Ray may not show it yet."""

    stack: str
    purpose: str
    until: float
    # Held by `connect`, which runs outside the stack's lock.
    session: bool = False


@dataclass(frozen=True)
class Claims:
    claims: tuple[Claim, ...] = ()
    holds: Mapping[str, Hold] = field(default_factory=dict)
    # When a hold last ended.
    used_at: float = 0
    # The idle TTL of the last claim to be released: it applies while no claim is left.
    last_idle_ttl: int | None = None

    @classmethod
    def of(cls, cluster: Live) -> Claims:
        if CLAIMS not in cluster.marks:
            return cls()
        what = f"cluster {cluster.name}: its claims"
        remedy = "remove the rayinfra.io/claims annotation"
        with reading(cluster, CLAIMS, CLAIMS_FORMAT, what, remedy, plural=True) as data:
            return cls(
                tuple(Claim(**{**c, "depends_on": tuple(c["depends_on"])}) for c in data["claims"]),
                {token: Hold(**hold) for token, hold in data["holds"].items()},
                data["used_at"],
                data["last_idle_ttl"],
            )

    def marks(self) -> dict[str, str]:
        claims = [vars(claim) for claim in self.claims]
        holds = {token: vars(hold) for token, hold in self.holds.items()}
        data = {**vars(self), "format": CLAIMS_FORMAT, "claims": claims, "holds": holds}
        return {CLAIMS: to_json(data)}

    @property
    def idle_ttl(self) -> int | None:
        return max((claim.idle_ttl for claim in self.claims), default=self.last_idle_ttl)

    @property
    def last_used(self) -> float:
        ends = [hold.until for hold in self.holds.values()]
        return max([self.used_at, *ends, *(claim.at for claim in self.claims)])

    def fresh(self, now: float) -> list[Hold]:
        return [hold for hold in self.holds.values() if hold.until > now]

    def find(self, stack: str, address: str) -> Claim | None:
        return next((c for c in self.claims if (c.stack, c.address) == (stack, address)), None)

    def claimed(self, claim: Claim) -> Claims:
        others = [
            other
            for other in self.released(claim.stack, claim.address).claims
            if other.prevent_destroy or claim.at < other.at + other.idle_ttl + _CLAIM_GRACE
        ]
        return replace(self, claims=(*others, claim))

    def released(self, stack: str, address: str) -> Claims:
        claim = self.find(stack, address)
        if claim is None:
            return self
        others = tuple(other for other in self.claims if other is not claim)
        used_at = max(self.used_at, claim.at)
        return replace(self, claims=others, last_idle_ttl=claim.idle_ttl, used_at=used_at)

    def held(self, token: str, hold: Hold, now: float) -> Claims:
        holds = {key: other for key, other in self.holds.items() if other.until > now}
        return replace(self, holds={**holds, token: hold}, used_at=now)

    def let_go(self, token: str, now: float) -> Claims:
        holds = {key: hold for key, hold in self.holds.items() if key != token}
        return replace(self, holds=holds, used_at=now)
