"""What would fail only once an object is written, and takes more than its body to see."""

from __future__ import annotations

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.stamps import Stamp
from rayinfra.planning.context import Context
from rayinfra.protocols import Rendered
from rayinfra.resources.manifests import SECRET_KIND, secret_values

# For the marks that join the stamp later, such as claims.
_SPARE_BYTES = 8192


def check_write(context: Context, rendered: Rendered, stamp: Stamp) -> None:
    dialect = context.dialect
    dialect.check(rendered)
    if hasattr(dialect, "room_for_marks"):
        _require_room(stamp, dialect.room_for_marks(rendered) - _SPARE_BYTES)
    if hasattr(dialect, "secret_keys"):
        for name, key, use in dialect.secret_keys(rendered):
            _require_key(context, name, key, use)


def _require_room(stamp: Stamp, room: int) -> None:
    if (size := len(stamp.encode())) <= room:
        return
    if len(stamp.depends_on) > len(str(stamp.fields)) // 50:
        advice = f"Gather its {len(stamp.depends_on):,} dependencies in a few jobs between."
    else:
        advice = "Make it smaller, or apply this one object with `kubectl apply --server-side`."
    raise DeclarationError(
        f"its stamp, which lists its fields and dependencies, takes {size:,} bytes, and its "
        f"annotations have room for {max(room, 0):,}. {advice}"
    )


def _require_key(context: Context, name: str, key: str, use: str) -> None:
    held = context.graph.contents.get(f"secret.{name}")
    secret = held.manifests[0] if held and held.manifests else None
    if secret is None or secret.body["apiVersion"] != "v1":
        return
    elsewhere = context.dialect.render_manifest(secret).kind != SECRET_KIND
    declared = secret_values(secret.body)
    unread = (SECRET_KIND, name) in context.snapshot.unread
    # One that is declared with no key at all is there for a controller to fill.
    if elsewhere or unread or not declared or key in declared:
        return
    live = context.snapshot.find(SECRET_KIND, name)
    stamped = (live.stamp.fields.get("data") or ()) if live and live.stamp else ()
    if live and key in secret_values(live.body) and key not in stamped:
        return  # someone else's key, which stays
    raise DeclarationError(
        f"{use} the key {key} of {secret.address}, which has only {', '.join(sorted(declared))}. "
        "Add the key, or change the name."
    )
