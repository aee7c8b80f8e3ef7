"""The files that are shipped are git's."""

import os
import random
import subprocess
import sys

import pytest

from rayinfra import DeclarationError
from rayinfra.resources.code import CodeReader

SEEDS = int(os.environ.get("RAYINFRA_TEST_SEEDS", 150))
FOLDERS = ["src", "lib", "data", "a b", "é", "Lib"]
FILES = [".env", "a.py", "b.py", "A.PY", "z", "-", "]", "#x", "!x", "a ", "[a]", "é.py", "a\\", "*"]
GLOBS = [
    *("*", "*", "**", "**", "***", "*.py", "?", "??", "?.py", "*.*", "*a*", "l*b", ".*", "**.py"),
    *("[z-a]", "[a-c].py", "[!a].py", "[^a]*", "[]]", "[!]]", "[a-]", "[\\]]", "[a", "[]", "[é]*"),
    *("[[:alpha:]]", "[[:upper:]]*", "[[:no:]z]", "[[:punct:]a]*", "[+-\\]]", "[a-c-z]", "[/z]"),
    *("\\#x", "\\!x", "a\\ ", "\\[a]", "\\*", "a\\\\", "lib\\", ""),
]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    git(tmp_path, "init", "--quiet", "top")
    return tmp_path / "top"


def git(folder, *arguments, check=True):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=check)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def shipped(root, folder="."):
    return [file.name for file in CodeReader(root, 2**20).read(folder, ()).files]


def listed(folder):
    names = git(folder, "ls-files", "-zco", "--exclude-standard").stdout.decode().split("\0")
    return sorted(filter(None, names))


def generated_rules(chance):
    def line():
        parts = [
            chance.choice(chance.choice([FOLDERS, FILES, GLOBS, GLOBS, ["*", "**"]]))
            for _ in range(chance.choice([1, 1, 1, 2, 2, 3]))
        ]
        before = chance.choice(["", "", "!"]) + chance.choice(["", "", "", "/"])
        return before + "/".join(parts) + chance.choice(["", "", "", "/", "  ", "/ "])

    lines = [line() for _ in range(chance.randint(1, 6))]
    return chance.choice(["", "", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_generated_tree_ships_what_git_lists(repository, seed):
    chance, folders = random.Random(seed), ["."]
    for _ in range(8):
        folders.append(f"{chance.choice(folders)}/{chance.choice(FOLDERS)}")
    write(repository, {f"{f}/{name}": "" for f in folders for name in chance.sample(FILES, 8)})
    places = [f"{folder}/.gitignore" for folder in (".", *folders)]
    places += [".git/info/exclude", "../settings/git/ignore"]
    write(repository, {place: generated_rules(chance) for place in chance.sample(places, 5)})
    for folder in (".", chance.choice(folders)):
        # A folder that is ignored as a whole is shipped if it is named.
        if expected := listed(repository / folder):
            assert shipped(repository, folder) == expected


@pytest.mark.parametrize(
    ("rules", "folder", "expected"),
    [
        ({".": "*\n!*/\n!*.py"}, ".", ["lib/a.py", "src/a.py", "src/lib/a.py"]),
        ({".": "*\n!*/\n!*.py"}, "src", ["a.py", "lib/a.py"]),
        ({".": "data/**\n!data/schema.json"}, "data", ["schema.json"]),
        ({".": "data/**\n!data/schema.json\n.*\n*.py"}, ".", ["data/schema.json"]),
        ({".": "lib/\n.env", "src": "!lib/"}, "src", [".gitignore", "a.py", "lib/a.py"]),
        ({".": "[z-a]\nlib\\\n" + "*a" * 40 + "b"}, "lib", ["a.py"]),
    ],
)
def test_rules_that_are_easily_misread(repository, rules, folder, expected):
    files = "lib/a.py src/a.py src/.env src/lib/a.py src/lib/.env data/schema.json data/x"
    write(repository, dict.fromkeys([*files.split(), f"data/{'a' * 200}"], ""))
    write(repository, {f"{place}/.gitignore": text for place, text in rules.items()})
    assert shipped(repository, folder) == expected == listed(repository / folder)


def test_git_s_settings_count_in_a_linked_worktree_too(repository):
    author = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    git(repository, *author, "commit", "--allow-empty", "--message=start")
    git(repository, "worktree", "add", "../linked")
    git(repository, "config", "core.excludesFile", str(repository / "mine"))
    git(repository, "config", "core.ignoreCase", "true")
    write(repository, {"mine": ".env", ".git/info/exclude": "notes"})
    linked = repository.parent / "linked"
    write(linked, dict.fromkeys([".env", "NOTES", "a.py"], ""))
    assert shipped(linked) == listed(linked) == ["a.py"]


@pytest.mark.parametrize("folder", [".", "src"])
def test_a_gitignore_that_is_a_link_is_not_read_but_an_exclude_file_is(repository, folder):
    write(repository, {"logs": "*.log", "temporary": "*.tmp", "src/a.log": "", "src/a.tmp": ""})
    (repository / ".gitignore").symlink_to("logs")
    (repository / ".git/info/exclude").unlink()
    (repository / ".git/info/exclude").symlink_to("../../temporary")
    names = shipped(repository, folder)
    assert names == listed(repository / folder)
    assert [os.path.basename(name) for name in names if "a." in name] == ["a.log"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_is_named_unless_it_is_ignored(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.txt"): ""})
    with pytest.raises(DeclarationError, match=r"caf\\xe9.txt .* is not UTF-8"):
        shipped(tmp_path)
    (tmp_path / ".gitignore").write_bytes(b"caf\xe9.*")
    assert shipped(tmp_path) == [".gitignore"]


def test_an_editor_s_lock_and_an_ignored_circular_link_are_left_out(tmp_path):
    write(tmp_path, {"a.py": "", ".gitignore": "circle"})
    (tmp_path / ".#a.py").symlink_to("me@laptop.123:456")
    (tmp_path / "circle").symlink_to("circle")
    assert shipped(tmp_path) == [".gitignore", "a.py"]


def test_plans_that_are_printed_into_the_folder_change_no_job(tmp_path):
    write(
        tmp_path / "project",
        {
            "infra.py": "from rayinfra import *\nfrom rayinfra_local import Local\n"
            "job = Job('j', 'true', ClusterSpec(), working_dir='.')\n"
            f"stack = Stack('s', [job], Local(home={str(tmp_path / 'state')!r}))"
        },
    )
    plan = f"{sys.executable} -m rayinfra plan"
    lines = f"{plan} --json > plan.json; {plan} --markdown > comment.md; {plan} --json"
    last = subprocess.check_output(["sh", "-ec", lines], cwd=tmp_path / "project")
    assert b"job.j" in last and last == (tmp_path / "project/plan.json").read_bytes()
