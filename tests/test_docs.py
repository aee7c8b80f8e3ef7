"""The docs' Python runs, and what they link to and cite exists."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rayinfra
from rayinfra.cli.commands.apply import apply
from rayinfra.cli.commands.plan import plan as plan_command
from tests import readme_picture
from tests.sandbox.tools import ACTIONLINT_PREFIX
from tests.support import cli
from tests.support.targets import make_target

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# This page's example applies its stack. The others only declare one.
STARTS_RAY = ROOT / "docs" / "commands.md"
PROJECT = ROOT / "examples" / "project"
REVIEWING = ROOT / "docs" / "reviewing.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def name(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page != STARTS_RAY], ids=name
)
def test_declarations_are_valid_on_both_providers(page, tmp_path, monkeypatch):
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)
    for variable, value in {"STAGE": "dev", "SIZE": "1Gi", "TOKEN": "canary-token"}.items():
        monkeypatch.setenv(f"RAYINFRA_VAR_{variable}", value)
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    stack = names.get("stack") or rayinfra.Stack("docs", [names["pool"]])
    rayinfra.Stack(stack.name, stack.resources).validate()
    assert stack.render(kuberay_version="1.7").count("apiVersion") >= len(stack.resources)


def test_the_tutorial_ends_at_the_example_project():
    assert blocks(ROOT / "docs" / "tutorial.md", "python")[-1] == (PROJECT / "infra.py").read_text()


def test_the_librarys_example_runs(request, tmp_path, monkeypatch):
    with make_target(request, "local") as target:
        monkeypatch.setenv("RAYINFRA_HOME", target.env["RAYINFRA_HOME"])
        code = "\n".join(blocks(STARTS_RAY, "python"))
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "job.hello hello\n" in done.stdout


def test_the_readme_shows_the_quick_start_and_its_real_plan(tmp_path):
    example = ROOT / "examples" / "quickstart"
    assert blocks(PAGES[0], "python")[0] == (example / "infra.py").read_text()
    plan = cli.rayinfra("plan", cwd=example, env={"RAYINFRA_HOME": str(tmp_path)}).stdout
    assert plan.partition("\n")[2] in blocks(PAGES[0], "text")[0]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_cited_tests_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
    for path in re.findall(r"`(tests/[\w/.*]+)`", text):
        assert list(ROOT.glob(path.rstrip("/"))), path


def test_the_policy_test_fails_when_a_cluster_has_no_ttl(tmp_path, monkeypatch):
    stack_file, policy = blocks(REVIEWING, "python")
    names = {}
    exec(policy, names)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "infra.py").write_text(stack_file)
    names["test_every_cluster_expires"]()
    (tmp_path / "infra.py").write_text(stack_file.replace(', idle_ttl="1h"', ""))
    with pytest.raises(AssertionError):
        names["test_every_cluster_expires"]()


def test_actionlint_accepts_the_workflow_and_rayinfra_its_flags(kubernetes):
    (workflow,) = blocks(REVIEWING, "yaml")

    def lint(text):
        command = [ACTIONLINT_PREFIX / "bin" / "actionlint", "-"]
        return subprocess.run(command, input=text, capture_output=True, text=True).stdout

    assert lint(workflow) == ""
    assert "event_nam" in lint(workflow.replace("event_name", "event_nam"))
    for command in (plan_command, apply):
        (flags,) = re.findall(rf"rayinfra {command.name} ([^>\n]*)", workflow.replace("\\\n", ""))
        assert command.make_context(command.name, shlex.split(flags)).params["require_fit"]


def test_the_readmes_picture_is_what_a_plan_prints(kubernetes):
    assert "](docs/plan.svg)" in PAGES[0].read_text().partition("\n## ")[0]
    made = readme_picture.svg(readme_picture.terminal_text())
    assert readme_picture.PICTURE.read_text() == made, "run scripts/picture"
