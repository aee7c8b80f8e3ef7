"""Local packages and requirements files."""

import io
import json
import zipfile

import pytest

from rayinfra import Application, ClusterSpec, DeclarationError, Job, Service, Stack, Submitter
from rayinfra.resources.code import CodeReader
from tests.planning.memory import MemoryBackend
from tests.support import cli
from tests.test_code import write

SPEC = ClusterSpec("rayproject/ray:2.61.0")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = "src/main.py libs/mlkit/__init__.py libs/mlkit/.env other/mlkit/__init__.py util.py"
    write(tmp_path, {**dict.fromkeys(files.split(), ""), ".gitignore": ".env"})
    monkeypatch.chdir(tmp_path)


def job(name="j", **arguments):
    return Job(name, "python main.py", SPEC, **arguments)


def test_packages_files_and_wheels_arrive_at_the_top_of_the_working_dir(tmp_path):
    with zipfile.ZipFile("tool-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool/__init__.py", "from a wheel")
    modules = ["libs/mlkit/", "util.py", "tool-1.0-py3-none-any.whl"]
    archive = zipfile.ZipFile(
        io.BytesIO(CodeReader(tmp_path, 2**20).read("src", (), modules).zip())
    )
    names = ["main.py", "mlkit/__init__.py", "tool/__init__.py", "util.py"]
    assert sorted(archive.namelist()) == names
    assert archive.read("tool/__init__.py") == b"from a wheel"


def test_a_package_that_is_in_the_working_dir_anyway_changes_nothing(tmp_path):
    reader = CodeReader(tmp_path, 2**20)
    assert reader.read("libs", (), ["libs/mlkit"]).digest == reader.read("libs", ()).digest


def test_editing_a_file_reruns_just_the_jobs_that_ship_or_name_it(tmp_path):
    def after_writing(files):
        write(tmp_path, files)
        stack = backend.stack(*jobs)
        changed = {change.address for change in stack.plan().changes if "job." in change.address}
        stack.apply()
        return changed

    backend = MemoryBackend()
    jobs = [
        job("both", working_dir="src", py_modules=["libs/mlkit"]),
        job("inside", runtime_env={"py_modules": [tmp_path / "libs/mlkit", "s3://b/m.zip"]}),
        job("plain", working_dir="src"),
        job("pip", runtime_env={"pip": "requirements.txt"}),
    ]
    assert len(after_writing({"requirements.txt": "numpy"})) == 4
    assert after_writing({"libs/mlkit/__init__.py": "x"}) == {"job.both", "job.inside"}
    assert after_writing({"requirements.txt": "numpy  # only a comment"}) == set()
    assert after_writing({"requirements.txt": "numpy<3"}) == {"job.pip"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_are_read_as_pip_reads_them(tmp_path, encoding):
    text = "# pinned\r\n-r base.txt\r\n\r\nsix==1 \\\r\n --hash=sha256:0\r\n-c https://h.test/c.txt"
    write(tmp_path, {"deps/base.txt": "a @ https://h.test/a.whl#egg=a", "env.yml": "name: e"})
    (tmp_path / "deps/all.txt").write_bytes(text.encode(encoding))
    expected = [
        "a @ https://h.test/a.whl#egg=a",
        "six==1   --hash=sha256:0",
        "-c https://h.test/c.txt",
    ]
    resources = [
        job("pip", runtime_env={"pip": "deps/all.txt"}),
        job("uv", runtime_env={"uv": {"packages": "deps/all.txt"}}),
        job("conda", runtime_env={"conda": "env.yml"}),
        Service("s", Application("app:app", runtime_env={"pip": "deps/all.txt"}), SPEC),
    ]
    stack = Stack("s", resources)
    planned = stack._graph.resources
    assert planned["job.pip"].runtime_env == {"pip": expected}
    assert planned["job.uv"].runtime_env == {"uv": {"packages": expected}}
    assert planned["job.conda"].runtime_env == {"conda": {"name": "e"}}
    assert planned["rayservice.s"].app[0].runtime_env == {"pip": expected}
    assert "all.txt" not in stack.render()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"py_modules": ["mlkit"]}, r"py_modules: .*mlkit is not a folder\. Relative paths start"),
        ({"py_modules": ["absent.py"]}, r"py_modules: cannot read .*absent\.py"),
        ({"py_modules": ["absent.whl"]}, r"absent\.whl is missing"),
        ({"py_modules": "libs/mlkit"}, r"Put it in \[brackets\]"),
        ({"py_modules": ["s3://b/m.zip"]}, "it takes local paths"),
        ({"py_modules": ["libs/mlkit", "other/mlkit"]}, "would both be imported as mlkit"),
        ({"py_modules": ["libs/mlkit"], "working_dir": "other"}, "would both be imported"),
        ({"py_modules": ["util.py"], "submitter": Submitter(native=True)}, "a local package"),
        ({"runtime_env": {"pip": "absent.txt"}}, r"cannot read .*absent\.txt"),
        ({"runtime_env": {"pip": "circle.txt"}}, "includes itself"),
        ({"runtime_env": {"pip": "bound.txt"}}, r"constraints from limits\.txt"),
    ],
)
def test_what_cannot_be_shipped_is_named(tmp_path, arguments, said):
    write(tmp_path, {"circle.txt": "-r circle.txt", "bound.txt": "-c limits.txt"})
    with pytest.raises(DeclarationError, match=rf"job\.j: .*{said}"):
        Stack("s", [job(**arguments)]).render()


def test_a_verbose_plan_lists_the_files_and_warns_of_what_no_stack_holds(tmp_path):
    source = (
        "from rayinfra import *\n"
        "code = dict(working_dir='src', py_modules=['util.py'])\n"
        "jobs = [Job(name, 'x', ClusterSpec(), **code) for name in 'ab']\n"
        "others = {'c': Stack('c', [Job('c', 'x', ClusterSpec())])}\n"
        "stack = Stack('s', jobs[:1])\n"
    )
    write(tmp_path, {"infra.py": source})
    home = {"RAYINFRA_HOME": str(tmp_path / "home")}
    done = cli.rayinfra("plan", "--verbose", env=home)
    assert done.stdout.endswith("job.a ships 2 files:\n    main.py\n    util.py\n")
    assert [line.partition(",")[0] for line in done.stderr.splitlines()] == [
        "Warning: job.b is built"
    ]
    document = json.loads(cli.rayinfra("plan", "--verbose", "--json", env=home).stdout)
    assert document["files"] == {"job.a": ["main.py", "util.py"]}
