"""Writing YAML that kubectl reads back as the same data."""

from collections.abc import Iterable
from typing import Any

import yaml

from rayinfra.protocols import Body


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else None
        if _reads_as_other_type(data) or not data.replace("\n", "").isprintable():
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _reads_as_other_type(text: str) -> bool:
    """kubectl's YAML has booleans and numbers that Python's does not, such as y and 1e3."""
    try:
        float(text)
    except ValueError:
        return text in ("y", "Y", "n", "N") or text.lower().lstrip("+-")[:2] in ("0o", "0x", "0b")
    return True


def to_yaml(bodies: Iterable[Body]) -> str:
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**16)
