"""Which files of a `working_dir` count."""

import io
import random
import zipfile

import pytest

from rayinfra import DeclarationError
from rayinfra.resources.code import CodeReader

LIMIT = 2**20


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def read(root, folder="src", excludes=()):
    return CodeReader(root, LIMIT).read(folder, excludes)


def names(code):
    return sorted(zipfile.ZipFile(io.BytesIO(code.zip())).namelist())


def test_ignore_files_above_and_inside_and_excludes_are_honoured(tmp_path):
    ignored = [".env", "a.log", "data/x", "pkg/scratch.py", "notes.md", "__pycache__/m.pyc"]
    kept = ["main.py", "pkg/keep.log", "scratch.py"]
    rules = {"src/.rayignore": "data/\n", "src/pkg/.gitignore": "/scratch.py\n!keep.log\r\n"}
    write(tmp_path, {".gitignore": ".env\n*.log\n", **rules})
    write(tmp_path / "src", dict.fromkeys(ignored + kept, "x"))
    assert names(read(tmp_path, excludes=["*.md"])) == sorted(
        [*kept, ".rayignore", "pkg/.gitignore"]
    )


def test_an_ignored_folder_that_is_named_is_sent(tmp_path):
    write(tmp_path, {".gitignore": "build/\n", "build/app.py": "x"})
    assert names(read(tmp_path, "build")) == ["app.py"]


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        (lambda file: file.write_text("y"), True),
        (lambda file: file.rename(file.with_name("other.py")), True),
        (lambda file: file.chmod(0o755), True),
        (lambda file: file.touch(), False),
        (lambda file: file.with_name("saved").write_text('{"rayinfra_saved_plan": 1}'), False),
    ],
)
def test_the_hash_is_of_paths_and_contents(tmp_path, edit, changes):
    write(tmp_path, {"src/main.py": "x"})
    before = read(tmp_path).digest
    edit(tmp_path / "src" / "main.py")
    assert (read(tmp_path).digest != before) == changes


@pytest.mark.parametrize(
    ("target", "said"),
    [("../private.key", "leaves the folder"), ("absent", "points to nothing"), (".", "holds it")],
)
def test_a_link_that_cannot_be_copied_is_an_error_unless_excluded(tmp_path, target, said):
    write(tmp_path, {"src/main.py": "x", "private.key": "x"})
    (tmp_path / "src" / "link").symlink_to(target)
    with pytest.raises(DeclarationError, match=f"the link link .* {said}"):
        read(tmp_path)
    assert names(read(tmp_path, excludes=["link"])) == ["main.py"]


def test_the_limit_is_on_the_zipped_size_and_names_the_largest_files(tmp_path):
    write(tmp_path, {"src/zeros": "0" * 3 * LIMIT})
    assert names(read(tmp_path)) == ["zeros"]
    (tmp_path / "src" / "model.bin").write_bytes(random.Random(0).randbytes(2 * LIMIT))
    with pytest.raises(DeclarationError, match=r"(?s)1 MiB zipped.*2\.0 MiB  model\.bin.*s3://"):
        read(tmp_path)


def test_code_that_changes_after_the_plan_is_not_sent(tmp_path):
    write(tmp_path, {"src/main.py": "x"})
    code = read(tmp_path)
    write(tmp_path, {"src/main.py": "y"})
    with pytest.raises(DeclarationError, match="changed after it was planned"):
        code.zip()
