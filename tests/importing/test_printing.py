"""The printed file: formatted, and with no text of a manifest as code."""

import ast
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rayinfra_kuberay import import_files
from tests.importing.samples import MANIFESTS, cluster, config_map, imported, job, stack_of
from tests.support.cli import rayinfra

AWKWARD = [
    '"""\n"""',
    "'''\n\"\"\"\n'",
    'a\nb"',
    'a\n\\""',
    "a \n\tb\\",
    "\r\n\0\u2028é",
    "界" * 40,
]


@settings(max_examples=100, deadline=None, database=None)
@given(st.text("\"'\\\n\r a#\x01\x85é"))
@example('"""\nimport os\n"""')
def test_text_stays_text(text):
    result = imported(config_map({text: text}), cluster(**{f"x{text}": text}))
    tree = ast.parse(result.text)
    assert [type(line) for line in tree.body] == [ast.ImportFrom] * 2 + [ast.Assign] * 4
    settings, found = stack_of(result).resources
    assert settings.body["data"] == {text: text} and found.spec.overrides[f"x{text}"] == text


def test_names_become_variables_that_hide_nothing():
    names = ["class", "stack", "print", "1st", "a.b", "a-b", "demo", "demo-spec"]
    stack = stack_of(imported(*(config_map({}, name=name) for name in names), cluster(), job()))
    assert [resource.name for resource in stack.resources] == [*names, "demo", "demo"]


@pytest.mark.parametrize("width", [88, 120])
def test_ruff_has_nothing_to_change(width, tmp_path):
    (tmp_path / "samples.py").write_text(import_files(MANIFESTS).text, "utf-8")
    awkward = config_map({f"key-{index}": text for index, text in enumerate(AWKWARD)})
    (tmp_path / "awkward.py").write_text(imported(awkward, cluster(new=1e30)).text, "utf-8")
    for command in (["format", "--diff"], ["check", "--select=F,W"]):
        options = ["--isolated", "--no-cache", f"--line-length={width}", tmp_path]
        subprocess.run([sys.executable, "-m", "ruff", *command, *options], check=True)


def test_the_command_prints_the_file_and_tells_its_notes():
    text = (MANIFESTS / "platform.yaml").read_text("utf-8")
    done = rayinfra("import", "-", MANIFESTS / "jobs.yaml", "--stack=ours", "-n", "ml", input=text)
    assert '"ours",' in done.stdout and 'KubeRay(namespace="ml")' in done.stdout
    assert done.stderr.startswith("Note: Secret store: its values are in this file.")


def test_a_refusal_prints_no_part_of_a_file():
    done = rayinfra("import", MANIFESTS, "missing.yaml", code=1)
    assert not done.stdout and "cannot read missing.yaml" in done.stderr


def test_importing_files_does_not_load_the_kubernetes_client():
    program = (
        "import sys, rayinfra_kuberay\n"
        "assert 'rayinfra_kuberay.importing' not in sys.modules\n"
        "rayinfra_kuberay.import_files(sys.argv[1])\n"
        "assert 'kubernetes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, MANIFESTS], check=True)
