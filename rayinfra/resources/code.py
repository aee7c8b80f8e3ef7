"""A job's local folder: which files count, their hash, and the zip that travels."""

from __future__ import annotations

import hashlib
import io
import os
import stat
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from attrs import field, frozen

from rayinfra.lifecycle.stamps import digest
from rayinfra.resources.errors import DeclarationError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Saved plans start with this. They are left out, or saving one would change the code it planned.
SAVED_PLAN_START = b'{"rayinfra_saved_plan":'
_NEVER_SENT = (".git", "__pycache__", ".venv", "venv")
_IGNORE_FILES = (".gitignore", ".rayignore")
_MOST_UNZIPPED = 512 * 2**20
_ZIP_ENTRY_OVERHEAD = 128
_CHUNK = 2**20


class _File(NamedTuple):
    name: str
    path: str
    size: int
    executable: bool


class _Rules(NamedTuple):
    """Ignore patterns, and how to turn a name in the folder into one below where they stand."""

    patterns: GitIgnoreSpec
    prefix: str = ""
    skip: int = 0


@frozen
class Code:
    """The files of a folder, as they were when they were hashed."""

    folder: Path
    digest: str
    files: Sequence[_File] = field(repr=False)
    limit: int

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.folder) and any(f.path == str(path) for f in self.files)

    def zip(self) -> bytes:
        archive, hashes = _zip(self.folder, self.files, self.limit)
        if _digest(self.files, hashes) != self.digest:
            raise DeclarationError(f"{self.folder} changed after it was planned. Apply again.")
        return archive


class CodeReader:
    """Reads folders for one plan: each file once, however many jobs share it."""

    def __init__(self, root: Path, limit: int) -> None:
        self._root, self._limit = root, limit
        self._folders: dict[tuple[str, tuple[str, ...]], Code] = {}
        self._hashes: dict[str, str | None] = {}

    def read(self, folder: str, excludes: Sequence[str]) -> Code:
        key = (folder, tuple(excludes))
        if key not in self._folders:
            try:
                self._folders[key] = self._read(self._root / Path(folder).expanduser(), excludes)
            except OSError as error:
                raise DeclarationError(
                    f"cannot read {error.filename}: {error.strerror}. Fix that, or add it to "
                    "excludes."
                ) from None
        return self._folders[key]

    def _read(self, folder: Path, excludes: Sequence[str]) -> Code:
        folder = folder.resolve()
        if not folder.is_dir():
            raise DeclarationError(
                f"{folder} is not a folder. Relative paths start at {self._root}."
            )
        files = sorted(_Walk(folder, self._root, excludes).files())
        if sum(file.size for file in files) > _MOST_UNZIPPED:
            raise _too_large(folder, files, f"{_MOST_UNZIPPED >> 20} MiB before zipping")
        at_most = sum(f.size * 1.001 + _ZIP_ENTRY_OVERHEAD + 2 * len(f.name) for f in files)
        if at_most > self._limit:
            self._hashes.update(_zip(folder, files, self._limit)[1])
        for file in files:
            if file.path not in self._hashes:
                self._hashes[file.path] = _copy(file, None)
        return Code(folder, _digest(files, self._hashes), files, self._limit)


def _digest(files: Sequence[_File], hashes: dict[str, str | None]) -> str:
    return digest([[f.name, f.executable, hashes[f.path]] for f in files if hashes[f.path]], 32)


def _copy(file: _File, into: _Archive | None) -> str | None:
    """Hash a file and add it to the archive. None for a saved plan, which is left out."""
    with open(file.path, "rb", buffering=0) as source:
        first = source.read(_CHUNK)
        if first.startswith(SAVED_PLAN_START):
            return None
        content = hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            chunk = first
            while chunk:
                content.update(chunk)
                yield chunk
                chunk = source.read(_CHUNK)

        if into:
            into.add(file, chunks())
        else:
            for _ in chunks():
                pass
        return content.hexdigest()


class _Full(Exception):
    pass


class _Archive:
    def __init__(self, limit: int) -> None:
        self.limit, self.buffer = limit, io.BytesIO()
        self.zip = zipfile.ZipFile(self.buffer, "w")

    def add(self, file: _File, chunks: Iterator[bytes]) -> None:
        entry = zipfile.ZipInfo(file.name)
        entry.compress_type = zipfile.ZIP_DEFLATED
        entry.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
        with self.zip.open(entry, "w") as target:
            for chunk in chunks:
                target.write(chunk)
                self.check()

    def check(self) -> None:
        if self.buffer.tell() > self.limit:
            raise _Full


def _zip(folder: Path, files: Sequence[_File], limit: int) -> tuple[bytes, dict[str, str | None]]:
    archive = _Archive(limit)
    try:
        with archive.zip:
            # The largest come first, so that a folder that is too large is found out early.
            by_size = sorted(files, key=lambda file: -file.size)
            hashes = {file.path: _copy(file, archive) for file in by_size}
        archive.check()
    except _Full:
        raise _too_large(folder, files, f"{limit >> 20} MiB zipped") from None
    return archive.buffer.getvalue(), hashes


def _too_large(folder: Path, files: Sequence[_File], limit: str) -> DeclarationError:
    largest = sorted(files, key=lambda file: -file.size)[:5]
    listing = "".join(f"\n  {file.size / 2**20:8.1f} MiB  {file.name}" for file in largest)
    return DeclarationError(
        f"{folder} is above the limit of {limit}. Its largest files are:{listing}\n"
        'Add what the job does not need to excludes, or give a URI, like "s3://bucket/code.zip".'
    )


class _Walk:
    """Finds the files that count. A link inside the folder counts as a copy of its target."""

    def __init__(self, folder: Path, root: Path, excludes: Sequence[str]) -> None:
        self.folder, self.root = folder, root.resolve()
        self.excludes = _compiled(excludes)

    def files(self) -> Iterator[_File]:
        pending: list[tuple[str, str, list[_Rules], tuple[str, ...]]]
        pending = [(str(self.folder), "", self._inherited_rules(), (str(self.folder),))]
        while pending:
            directory, prefix, rules, trail = pending.pop()
            rules = [*rules, *(_Rules(p, skip=len(prefix)) for p in _patterns(Path(directory)))]
            with os.scandir(directory) as listing:
                entries = list(listing)
            for entry in entries:
                name, is_folder = prefix + entry.name, entry.is_dir()
                if entry.name in _NEVER_SENT or self._ignored(name + "/" * is_folder, rules):
                    continue
                path = self._target(entry.path, name, trail) if entry.is_symlink() else entry.path
                if is_folder:
                    pending.append((path, f"{name}/", rules, (*trail, path)))
                elif entry.is_file():
                    status = entry.stat()
                    yield _File(name, path, status.st_size, bool(status.st_mode & stat.S_IXUSR))

    def _inherited_rules(self) -> list[_Rules]:
        """Those of the folders above, up to the repository's top, or else the stack's root."""
        above = list(self.folder.parents)
        top = next((path for path in (self.folder, *above) if (path / ".git").exists()), self.root)
        rules = [
            _Rules(patterns, prefix=f"{self.folder.relative_to(parent).as_posix()}/")
            for parent in reversed(above)
            if parent.is_relative_to(top)
            for patterns in _patterns(parent)
        ]
        # Whoever names an ignored folder, such as a build's output, means its files.
        return [] if any(r.patterns.match_file(r.prefix) for r in rules) else rules

    def _ignored(self, name: str, rules: Sequence[_Rules]) -> bool:
        for patterns, prefix, skip in (_Rules(self.excludes), *reversed(rules)):
            verdict = patterns.check_file(prefix + name[skip:]).include if patterns else None
            if verdict is not None:
                return verdict
        return False

    def _target(self, link: str, name: str, trail: Sequence[str]) -> str:
        target = os.path.realpath(link)
        if not Path(target).is_relative_to(self.folder):
            problem = f"leaves the folder, for {target}"
        elif not os.path.exists(target):
            problem = "points to nothing"
        elif any(Path(visited).is_relative_to(target) for visited in trail):
            problem = "points to a folder that holds it"
        else:
            return target
        raise DeclarationError(
            f"the link {name} in {self.folder} {problem}. Replace it with a copy, or add it to "
            "excludes."
        )


def _patterns(directory: Path) -> Iterator[GitIgnoreSpec]:
    for name in _IGNORE_FILES:
        if (directory / name).is_file():
            text = (directory / name).read_text("utf-8-sig", errors="replace")
            yield _compiled(text.splitlines())


def _compiled(lines: Sequence[str]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec  # only here, to keep it out of every command's start

    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise DeclarationError(f"{error}. Correct it in excludes or the ignore file.") from None
