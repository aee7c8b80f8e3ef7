"""The Secrets that hold a bundle, each below Kubernetes' limit of 1 MiB."""

from __future__ import annotations

import base64
import hashlib

from rayinfra_kuberay.store.api import Object

PART_BYTES = 1_000_000
PART_KEY = "part"
# A little above 16 MiB, so that files of that size fit with the zip's own bookkeeping.
CODE_LIMIT = 16 * 2**20 + 2**18
ZIP_DIGEST = "rayinfra.io/zip"


def part_names(bundle: str, size: int) -> list[str]:
    return [f"{bundle}-{index}" for index in range(max(1, -(-size // PART_BYTES)))]


def bundle_parts(bundle: str, data: bytes) -> list[Object]:
    # Two zlib builds can zip the same files differently, and their parts must never be mixed.
    annotations = {ZIP_DIGEST: hashlib.sha256(data).hexdigest()[:16]}
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "annotations": annotations},
            "immutable": True,
            "data": {
                PART_KEY: base64.b64encode(data[n * PART_BYTES : (n + 1) * PART_BYTES]).decode()
            },
        }
        for n, name in enumerate(part_names(bundle, len(data)))
    ]
