"""Which files of a folder are shipped: those that git would list, were none of them tracked."""

from __future__ import annotations

import contextlib
import os
import stat
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.resources.ignore_rules import Rules

_NEVER_SENT = (".git", "__pycache__", ".venv", "venv")
_EMACS_LOCK = ".#"


class File(NamedTuple):
    name: str
    path: str
    size: int
    executable: bool
    # Then `path` is the wheel's.
    in_wheel: bool = False

    @property
    def key(self) -> str:
        return f"{self.path}/{self.name}" if self.in_wheel else self.path

    @classmethod
    def at(cls, path: str, name: str) -> File:
        status = os.stat(path)
        return cls(name, path, status.st_size, bool(status.st_mode & stat.S_IXUSR))


class _Scope(NamedTuple):
    """Rules, and where the folder that they stand in ends in a path from the top."""

    rules: Rules
    start: int


class Finder:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._repositories: dict[Path, _Repository] = {}

    def files(self, folder: Path, excludes: Sequence[str]) -> Iterator[File]:
        """A link inside the folder counts as a copy of its target."""
        repository = self._repository(folder)
        base, inherited = repository.rules_above(folder)
        excluded = _Scope(Rules(map(os.fsencode, excludes)), len(base))
        pending = [(str(folder), "", inherited, [str(folder)])]
        while pending:
            directory, prefix, scopes, trail = pending.pop()
            scopes = repository.rules_in(Path(directory), base + os.fsencode(prefix)) + scopes
            with os.scandir(directory) as listing:
                entries = [entry for entry in listing if entry.name not in _NEVER_SENT]
            for entry in entries:
                name, is_link = prefix + entry.name, entry.is_symlink()
                is_folder = os.path.isdir(entry.path) if is_link else entry.is_dir()
                # To git, a link to a folder is a file. Its copy would be a folder.
                shapes = {is_folder, is_folder and not is_link}
                if any(_ignored(base + os.fsencode(name), s, [excluded, *scopes]) for s in shapes):
                    continue
                if is_link and entry.name.startswith(_EMACS_LOCK):
                    continue
                path = _target(folder, entry.path, name, trail) if is_link else entry.path
                if is_folder:
                    pending.append((path, f"{name}/", scopes, [*trail, path]))
                elif entry.is_file():
                    yield File.at(path, _sendable(folder, name))

    def _repository(self, folder: Path) -> _Repository:
        """Outside one, the stack's root stands in for its top."""
        outside = self._root if folder.is_relative_to(self._root) else folder
        top = next(
            (path for path in (folder, *folder.parents) if (path / ".git").exists()), outside
        )
        if top not in self._repositories:
            self._repositories[top] = _Repository(top)
        return self._repositories[top]


class _Repository:
    """Lists of scopes have the strongest first."""

    def __init__(self, top: Path) -> None:
        self._top, self._ignore_case = top, False
        self._own_rules: list[_Scope] = []
        if (top / ".git").exists():
            settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
            self._ignore_case = self._ask_git("config", "--bool", "core.ignoreCase") == "true"
            info = self._ask_git("rev-parse", "--git-path", "info") or ".git/info"
            mine = self._ask_git("config", "--path", "core.excludesFile") or settings / "git/ignore"
            self._own_rules = self._read(b"", top / info / "exclude", top / mine)

    def rules_above(self, folder: Path) -> tuple[bytes, list[_Scope]]:
        """The folder's path from the top, and the rules that reach it from there."""
        directory, path, scopes = self._top, b"", self._own_rules
        for part in folder.relative_to(self._top).parts:
            scopes = self.rules_in(directory, path) + scopes
            if _ignored(path + os.fsencode(part), True, scopes):
                # Whoever names an ignored folder, such as a build's output, means its files.
                return b"", []
            directory, path = directory / part, path + os.fsencode(part) + b"/"
        return path, scopes

    def rules_in(self, directory: Path, path: bytes) -> list[_Scope]:
        files = [directory / ".rayignore"]
        # Git follows a link to its own exclude files, but none in the working tree.
        if not (gitignore := directory / ".gitignore").is_symlink():
            files.append(gitignore)
        return self._read(path, *files)

    def _read(self, path: bytes, *files: Path) -> list[_Scope]:
        return [
            _Scope(Rules.of_file(file.read_bytes(), self._ignore_case), len(path))
            for file in files
            if file.is_file()
        ]

    def _ask_git(self, *arguments: str) -> str:
        # A CI image may have a checkout and no git. Git's defaults hold there.
        with contextlib.suppress(FileNotFoundError):
            answer = subprocess.run(["git", *arguments], cwd=self._top, capture_output=True)
            return os.fsdecode(answer.stdout).strip()
        return ""


def _ignored(path: bytes, is_folder: bool, scopes: Sequence[_Scope]) -> bool:
    for rules, start in scopes:
        if (verdict := rules.ignores(path[start:], is_folder)) is not None:
            return verdict
    return False


def _sendable(folder: Path, name: str) -> str:
    try:
        name.encode()
    except UnicodeError:
        shown = os.fsencode(name).decode(errors="backslashreplace")
        raise DeclarationError(
            f"the name of {shown} in {folder} is not UTF-8, so a zip cannot hold it. Rename it, "
            "or add it to excludes."
        ) from None
    return name


def _target(folder: Path, link: str, name: str, trail: Sequence[str]) -> str:
    target = os.path.realpath(link)
    if not Path(target).is_relative_to(folder):
        problem = f"leaves the folder, for {target}"
    elif not os.path.exists(target):
        problem = "points to nothing"
    elif any(Path(visited).is_relative_to(target) for visited in trail):
        problem = "points to a folder that holds it"
    else:
        return target
    raise DeclarationError(
        f"the link {name} in {folder} {problem}. Replace it with a copy, or add it to excludes."
    )
