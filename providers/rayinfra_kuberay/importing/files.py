"""Importing manifests from files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rayinfra.provider import DeclarationError
from rayinfra_kuberay import parsing
from rayinfra_kuberay.features import Features
from rayinfra_kuberay.importing import objects, stack_file
from rayinfra_kuberay.importing.objects import about
from rayinfra_kuberay.importing.stack_file import Place, StackFile

File = str | os.PathLike[str]

_SUFFIXES = (".yaml", ".yml", ".json")


def read_files(files: Iterable[File]) -> Iterator[tuple[str, bytes]]:
    # One byte more than the limit is enough to refuse an input, even an endless one.
    most = parsing.MOST_BYTES + 1
    for file in files:
        try:
            if file == "-":
                yield "standard input", sys.stdin.buffer.read(most)
            elif Path(file).is_dir():
                inside = sorted(Path(file).iterdir())
                yield from read_files(p for p in inside if p.suffix in _SUFFIXES and p.is_file())
            else:
                with open(file, "rb") as stream:
                    yield os.fspath(file), stream.read(most)
        except OSError as error:
            raise DeclarationError(
                f"cannot read {file}: {error.strerror}. Name a file, or - for standard input."
            ) from None


def import_inputs(
    inputs: Iterable[tuple[str, bytes]],
    stack: str | None,
    provider: Place,
    version: str | None,
) -> StackFile:
    features = Features.of_version(version)
    found, sources, notes, left_out = [], [], [], []
    for source, data in inputs:
        sources.append(source)
        with about(source):
            documents, doubts = parsing.parse(parsing.decode(data))
            bodies = [
                body
                for number, document in enumerate(documents, 1)
                for body in objects.bodies(document, f"document {number}")
            ]
        notes += [f"{source}: {doubt}" for doubt in doubts]
        for body in bodies:
            if owner := objects.controller_of(body):
                left_out.append(f"{objects.title(body)} is left out: {owner} controls it.")
            else:
                found.append(objects.declared(body, source))
    if not found:
        cause = " ".join(left_out) or "It holds no Kubernetes object."
        raise DeclarationError(f"{', '.join(sources) or 'the input'}: nothing to import. {cause}")
    return stack_file.write(found, notes + left_out, features, stack, provider)
