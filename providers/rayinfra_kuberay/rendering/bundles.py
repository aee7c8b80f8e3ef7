"""A job's zipped folder as Secrets, each below Kubernetes' limit of 1 MiB."""

from __future__ import annotations

import base64
import hashlib

from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.bundle_parts import PART_BYTES, PART_KEY, part_names

# A little above 16 MiB, so that files of that size fit with the zip's own bookkeeping.
CODE_LIMIT = 16 * 2**20 + 2**18
ZIP_DIGEST = "rayinfra.io/zip"


def parts(bundle: str, data: bytes) -> list[Object]:
    # Two zlib builds can zip the same files differently, and their parts must never be mixed.
    annotations = {ZIP_DIGEST: hashlib.sha256(data).hexdigest()[:16]}
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "annotations": annotations},
            "immutable": True,
            "data": {PART_KEY: base64.b64encode(data[start : start + PART_BYTES]).decode()},
        }
        for name, start in zip(
            part_names(bundle, len(data)), range(0, len(data), PART_BYTES), strict=True
        )
    ]
