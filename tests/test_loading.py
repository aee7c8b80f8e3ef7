"""Running a stack file: its variables, its modules and its errors."""

import sys
import traceback

import pytest

import rayinfra
from rayinfra import DeclarationError, ExistingCluster, Job, PlanError, load
from rayinfra.resources import variables
from rayinfra.resources.base import Resource
from tests.planning.declare import job
from tests.planning.memory import MemoryBackend

START = "from rayinfra import *\n"
STACK = 'stack = Stack("s", [Job("j", str(VALUE), ClusterSpec())])\n'


def project(folder, source, **modules):
    folder.mkdir(exist_ok=True)
    for name, text in {"infra": source, **modules}.items():
        (folder / f"{name}.py").write_text(START + text)
    return folder


def value(folder, **arguments):
    return load(folder, **arguments).resources[0].entrypoint


def test_a_helper_module_gets_each_load_s_variables(tmp_path):
    project(tmp_path, f"from first import VALUE\n{STACK}", first="from second import VALUE")
    (tmp_path / "second.py").write_text(START + 'VALUE = var("x")')
    assert [value(tmp_path, var={"x": x}) for x in "ab"] == ["a", "b"]


def test_so_does_one_outside_the_project_even_if_the_program_imported_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(project(tmp_path / "lib", "", company='VALUE = var("x", "own")'))
    folder = project(tmp_path / "a", f"from company import VALUE\n{STACK}")
    assert value(folder, var={"x": "a"}) == "a"
    own = __import__("company")
    assert value(folder, var={"x": "b"}) == "b"
    assert sys.modules.pop("company") is own and own.VALUE == "own"


def test_two_projects_each_have_their_own_modules_and_edits_count_at_once(tmp_path, monkeypatch):
    source = f"import sys; sys.path.append('lib')\nfrom common import VALUE\n{STACK}"
    monkeypatch.syspath_prepend(project(tmp_path / "program", "", common="VALUE = 0"))
    own, path = __import__("common"), list(sys.path)
    for name, number in (("a", 1), ("b", 2), ("a", 3)):
        assert value(project(tmp_path / name, source, common=f"VALUE = {number}")) == str(number)
    assert sys.modules.pop("common") is own and sys.path == path


def test_var_wins_over_var_files_and_those_over_the_environment(tmp_path, monkeypatch):
    reads = 'var("a"), var("b", 0), var("c", False), var("day"), var("my-key"), var("f")'
    project(tmp_path, f"VALUE = {reads}\n{STACK}")
    (tmp_path / "one.toml").write_text('\ufeffa = "one"\r\nb = 1\r\nc = true\r\nday = 2026-01-02')
    (tmp_path / "two.toml").write_text("b = 2")
    for name in ("B", "MY_KEY", "F"):
        monkeypatch.setenv(f"RAYINFRA_VAR_{name}", "upper")
    monkeypatch.setenv("RAYINFRA_VAR_f", "exact")
    files = [tmp_path / "one.toml", tmp_path / "two.toml"]
    expected = ("given", 2, True, "2026-01-02", "upper", "exact")
    assert value(tmp_path, var={"a": "given"}, var_file=files) == str(expected)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot read the var file .*v.toml: No such file"),
        (b"size: canary", "v.toml is not TOML: .*line 1"),
        ("size = 1".encode("utf-16"), "v.toml is not UTF-8"),
        (b"[size]\nx = 1", "size in the var file .* is a list or a table"),
        (b"sise = 'canary'", "sise in the var file .*v.toml is never read.*Did you mean size?"),
    ],
)
def test_a_bad_var_file(tmp_path, content, said):
    project(tmp_path, f'VALUE = var("size", 1)\n{STACK}')
    if content:
        (tmp_path / "v.toml").write_bytes(content)
    with pytest.raises(DeclarationError, match=said) as refusal:
        load(tmp_path, var_file=tmp_path / "v.toml")
    assert "canary" not in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "quoted"),
    [
        ('ClusterSpec(env={\n"KEY": "canary-1" + 1,\n})', '"KEY": "..." + 1,'),
        ('shared = dict(\né="é", KEY="canary-1", N=1 / 0,  # canary\n)', 'KEY="...", N=1 / 0,'),
        ('x = {\n"KEY": f"canary-{y}", "PIN": 1234567}', '"KEY": "...", "PIN": "..."}'),
        ('x = {\n"KEY": int("canary-12")}', '"KEY": int("...")}'),
        ('x = {"KEY": """a\ncanary-1""" + y}', '"..." + y}'),
        ('x = {\n"KEY" = "canary-1",\n}', "..."),
        (
            'Job("j", "run", None, env={"A": var("a", "canary")})',
            '"run", None, env={"A": var("a", ',
        ),
        ('a = var("a", "canary-1", secret=True)\nint(a)', "'(sensitive value)'"),
    ],
)
def test_an_error_quotes_its_line_without_secrets(tmp_path, source, quoted):
    with pytest.raises(DeclarationError) as failure:
        load(project(tmp_path, source))
    assert quoted in str(failure.value) and "canary" not in str(failure.value)


@pytest.fixture
def secret(monkeypatch):
    """A secret variable of the program itself."""
    monkeypatch.setattr(variables, "_secrets_of_program", {})
    return rayinfra.var("key", "hunter2-key", secret=True)


def assert_masked(failure):
    assert "(sensitive value)" in str(failure.value)
    assert "hunter2" not in repr(failure.value) + "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("command", ["plan", "apply"])
def test_promise_10_a_stack_file_s_secret_variable_is_in_no_plan_error(tmp_path, command):
    source = (
        "from tests.planning.memory import MemoryBackend\n"
        'stack = MemoryBackend().stack(ExistingCluster(var("key", secret=True)))'
    )
    stack = load(project(tmp_path, source), var={"key": "hunter2-key"})
    with pytest.raises(PlanError) as failure:
        getattr(stack, command)()
    assert_masked(failure)


@pytest.mark.parametrize(
    "act",
    [
        lambda world, key: world.plan(ExistingCluster(key)),
        lambda world, key: world.stack(job(working_dir=key)).validate(),
        lambda world, key: world.stack(job(runtime_env={"pip": key})),
        lambda world, key: rayinfra.run(job(on=ExistingCluster(key)), provider=world),
    ],
)
def test_promise_10_nor_is_a_program_s_in_any_error_of_a_stack(secret, act):
    with pytest.raises((PlanError, DeclarationError)) as failure:
        act(MemoryBackend(), secret)
    assert_masked(failure)


RESOURCES = [
    kind
    for kind in vars(rayinfra).values()
    if isinstance(kind, type) and issubclass(kind, Resource)
]


@pytest.mark.parametrize("kind", RESOURCES)
def test_a_misspelt_argument_of_any_resource(kind):
    said = f"{kind.__name__} has no argument depend_on. Did you mean depends_on?"
    with pytest.raises(DeclarationError, match=said):
        kind("name", depend_on=[])


def test_a_subclass_keeps_its_own_arguments():
    class Trial(Job):
        def __init__(self, rate, **more):
            super().__init__("trial", f"train {rate}", rayinfra.ClusterSpec(), **more)

    assert Trial(rate=2, retries=1).entrypoint == "train 2"
