"""Variables from a TOML file."""

from __future__ import annotations

import datetime
import os
import tomllib
from pathlib import Path

from rayinfra.lifecycle.errors import DeclarationError


def read(file: str | os.PathLike[str]) -> dict[str, str]:
    """Each value as --var would give it."""
    try:
        table = tomllib.loads(Path(file).read_text("utf-8-sig"))
    except OSError as error:
        raise DeclarationError(f"cannot read the var file {file}: {error.strerror}.") from None
    except UnicodeError:
        raise DeclarationError(f"the var file {file} is not UTF-8. Save it as that.") from None
    except tomllib.TOMLDecodeError as error:
        raise DeclarationError(
            f'the var file {file} is not TOML: {error}. Write each line like name = "value".'
        ) from None
    for name, value in table.items():
        if isinstance(value, list | dict):
            raise DeclarationError(
                f"{name} in the var file {file} is a list or a table. A variable is text, a "
                "number, true or false."
            )
    return {name: _as_text(value) for name, value in table.items()}


def _as_text(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)
