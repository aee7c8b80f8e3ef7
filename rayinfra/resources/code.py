"""A job's local folder and packages: their hash, and the zip that travels."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import re
import stat
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from attrs import field, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.stamps import digest
from rayinfra.resources.shipped_files import File, Finder

# Plans are left out, saved or printed, or keeping one would change the code that it planned.
SAVED_PLAN_START = b'{"rayinfra_saved_plan":'
_OWN_OUTPUT = re.compile(
    re.escape(SAVED_PLAN_START)
    + rb'|### rayinfra plan: `|\{\n  "format_version": "[\d.]+",\n  "rayinfra_version"'
)
_MOST_UNZIPPED = 512 * 2**20
_ZIP_ENTRY_OVERHEAD = 128
_CHUNK = 2**20


@frozen
class Code:
    """The files of a folder, as they were when they were hashed."""

    folder: Path
    digest: str
    files: Sequence[File] = field(repr=False)
    limit: int

    def holds(self, path: Path) -> bool:
        return any(f.path == str(path) for f in self.files)

    def zip(self) -> bytes:
        archive, hashes = _zip(self.folder, self.files, self.limit)
        if _digest(self.files, hashes) != self.digest:
            raise DeclarationError(f"{self.folder} changed after it was planned. Apply again.")
        return archive


class CodeReader:
    """Reads folders for one plan: each file once, however many jobs share it."""

    def __init__(self, root: Path, limit: int) -> None:
        self._root, self._limit, self._finder = root, limit, Finder(root)
        self._codes: dict[object, Code] = {}
        self._hashes: dict[str, str | None] = {}

    def read(
        self, folder: str | None, excludes: Sequence[str], modules: Sequence[str] = ()
    ) -> Code:
        """Each module goes to the top of the folder, which Ray puts on every worker's path."""
        key = (folder, tuple(excludes), tuple(modules))
        if key not in self._codes:
            files: dict[str, File] = {}
            if folder is not None:
                with _reading("working_dir"):
                    files = {file.name: file for file in self._in_folder(folder, excludes)}
            with _reading("py_modules"):
                for module in modules:
                    _add_module(files, module, list(self._of_module(module, excludes)))
            with _reading("py_modules" if folder is None else "working_dir"):
                place = self._path(modules[0] if folder is None else folder).resolve()
                shipped = sorted(_without_redirections(files.values()))
                self._codes[key] = self._hashed(place, shipped)
        return self._codes[key]

    def _path(self, given: str) -> Path:
        return self._root / os.path.expanduser(given)

    def _in_folder(self, given: str, excludes: Sequence[str]) -> Iterator[File]:
        folder = self._path(given).resolve()
        if not folder.is_dir():
            raise DeclarationError(
                f"{folder} is not a folder. Relative paths start at {self._root}."
            )
        return self._finder.files(folder, excludes)

    def _of_module(self, given: str, excludes: Sequence[str]) -> Iterable[File]:
        path = self._path(given)
        name = os.path.basename(os.path.abspath(path))
        if path.suffix == ".whl":
            return _in_wheel(path)
        if path.suffix == ".py":
            return [File.at(str(path.resolve()), name)]
        files = [f._replace(name=f"{name}/{f.name}") for f in self._in_folder(given, excludes)]
        if not files:
            raise DeclarationError(f"{path} is empty, or all of its files are ignored.")
        return files

    def _hashed(self, folder: Path, files: Sequence[File]) -> Code:
        if sum(file.size for file in files) > _MOST_UNZIPPED:
            raise _too_large(folder, files, f"{_MOST_UNZIPPED >> 20} MiB before zipping")
        at_most = sum(f.size * 1.001 + _ZIP_ENTRY_OVERHEAD + 2 * len(f.name) for f in files)
        if at_most > self._limit:
            self._hashes.update(_zip(folder, files, self._limit)[1])
        for file in files:
            if file.key not in self._hashes:
                self._hashes[file.key] = _copy(file, None)
        files = [file for file in files if self._hashes[file.key]]
        return Code(folder, _digest(files, self._hashes), files, self._limit)


@contextlib.contextmanager
def _reading(argument: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DeclarationError(
            f"{argument}: cannot read {error.filename}: {error.strerror}. Fix that, or add it to "
            "excludes."
        ) from None
    except (DeclarationError, zipfile.BadZipFile) as error:
        raise DeclarationError(f"{argument}: {error}") from None


def _add_module(files: dict[str, File], module: str, added: Sequence[File]) -> None:
    """It may be there already, as a part of the working_dir."""

    def imported_as(file: File) -> str:
        return file.name.partition("/")[0].removesuffix(".py")

    names, own = set(map(imported_as, added)), {file[:2] for file in added}
    for file in files.values():
        if imported_as(file) in names and file[:2] not in own:
            raise DeclarationError(
                f"{module} and {file.path} would both be imported as {imported_as(file)}. Rename "
                "one, or leave one out."
            )
    files.update((file.name, file) for file in added)


def _in_wheel(path: Path) -> Iterator[File]:
    if not zipfile.is_zipfile(path):
        raise DeclarationError(f"{path} is missing, or is no wheel.")
    with zipfile.ZipFile(path) as wheel:
        for entry in wheel.infolist():
            if not entry.is_dir():
                executable = bool(entry.external_attr >> 16 & stat.S_IXUSR)
                yield File(entry.filename, str(path), entry.file_size, executable, in_wheel=True)


@contextlib.contextmanager
def _opened(file: File) -> Iterator[IO[bytes]]:
    if file.in_wheel:
        with zipfile.ZipFile(file.path) as wheel, wheel.open(file.name) as member:
            yield member
    else:
        with open(file.path, "rb", buffering=0) as source:
            yield source


def _without_redirections(files: Iterable[File]) -> Iterable[File]:
    """Less those that this command prints into, which the shell has made before it started."""
    outputs = []
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            outputs.append(os.fstat(descriptor))
    if not any(stat.S_ISREG(output.st_mode) for output in outputs):
        return files
    return (f for f in files if not any(os.path.samestat(os.stat(f.path), o) for o in outputs))


def _digest(files: Sequence[File], hashes: dict[str, str | None]) -> str:
    return digest([[f.name, f.executable, hashes[f.key]] for f in files if hashes[f.key]], 32)


def _copy(file: File, into: _Archive | None) -> str | None:
    """Hash a file and add it to the archive. None for a plan, which is left out."""
    with _opened(file) as source:
        chunk, content = source.read(_CHUNK), hashlib.sha256()
        if _OWN_OUTPUT.match(chunk):
            return None
        with into.entry(file) if into else contextlib.nullcontext() as target:
            while chunk:
                content.update(chunk)
                if into and target:
                    target.write(chunk)
                    into.check()
                chunk = source.read(_CHUNK)
        return content.hexdigest()


class _Full(Exception):
    pass


class _Archive:
    def __init__(self, limit: int) -> None:
        self.limit, self.buffer = limit, io.BytesIO()
        self.zip = zipfile.ZipFile(self.buffer, "w")

    def entry(self, file: File) -> IO[bytes]:
        entry = zipfile.ZipInfo(file.name)
        entry.compress_type = zipfile.ZIP_DEFLATED
        entry.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
        return self.zip.open(entry, "w")

    def check(self) -> None:
        if self.buffer.tell() > self.limit:
            raise _Full


def _zip(folder: Path, files: Sequence[File], limit: int) -> tuple[bytes, dict[str, str | None]]:
    archive = _Archive(limit)
    try:
        with archive.zip:
            # The largest come first, so that a folder that is too large is found out early.
            by_size = sorted(files, key=lambda file: -file.size)
            hashes = {file.key: _copy(file, archive) for file in by_size}
        archive.check()
    except _Full:
        raise _too_large(folder, files, f"{limit >> 20} MiB zipped") from None
    return archive.buffer.getvalue(), hashes


def _too_large(folder: Path, files: Sequence[File], limit: str) -> DeclarationError:
    largest = sorted(files, key=lambda file: -file.size)[:5]
    listing = "".join(f"\n  {file.size / 2**20:8.1f} MiB  {file.name}" for file in largest)
    return DeclarationError(
        f"{folder} is above the limit of {limit}. Its largest files are:{listing}\n"
        'Add what the job does not need to excludes, or give a URI, like "s3://bucket/code.zip".'
    )
