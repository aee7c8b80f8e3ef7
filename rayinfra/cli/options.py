"""The options that commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

import click
from attrs import frozen

from rayinfra import registry
from rayinfra.cli import hints
from rayinfra.cli.output import say
from rayinfra.loading import DEFAULT_FILE, load, provider_flags, unheld
from rayinfra.protocols import Body, Provider
from rayinfra.stack import Stack

Command = Callable[..., Any]

_FLAGS = ("provider", "namespace", "context", "kubeconfig")


class Imported(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def notes(self) -> Sequence[str]: ...


class Kubernetes(Provider, Protocol):
    """What the commands that are only for Kubernetes need of its provider."""

    def import_files(
        self, files: Sequence[str], stack: str | None, version: str | None
    ) -> Imported: ...

    def import_live(self, names: Sequence[str], stack: str | None) -> Imported: ...

    def roles(self) -> Sequence[Body]: ...


@frozen
class Where:
    """What the shared options say about the stack and its target."""

    file: str | None
    stack_name: str | None
    variables: dict[str, str]
    flags: dict[str, Any]
    var_files: Sequence[str]

    @property
    def names_a_file(self) -> bool:
        return bool(self.file or self.variables or self.var_files)

    def stack(self) -> Stack:
        stack = self._load()
        hints.note_stack(stack)
        for address in unheld(stack):
            say(
                f"Warning: {address} is built, but no stack holds it. List it in Stack(...), or "
                "remove it.",
                "yellow",
                err=True,
            )
        return stack

    def _load(self) -> Stack:
        if self.stack_name is None:
            file = self.file or DEFAULT_FILE
            return load(file, var=self.variables, var_file=self.var_files, **self.flags)
        if self.names_a_file:
            raise click.UsageError("--stack takes the place of FILE and --var. Give only one.")
        return Stack(self.stack_name, [], self.provider_of(None))

    def stack_if_any(self) -> Stack | None:
        return self.stack() if self.names_a_file or Path(DEFAULT_FILE).is_file() else None

    def provider(self) -> Provider:
        """That of the stack file, if one is named or there."""
        return self.provider_of(self.stack_if_any())

    def provider_of(self, stack: Stack | None) -> Provider:
        return registry.choose(stack.provider if stack else None, provider_flags(**self.flags))

    def kuberay(self) -> Kubernetes:
        if self.flags["provider"] not in (None, registry.KUBERAY):
            raise click.UsageError("this command is for Kubernetes only. Leave out --provider.")
        if self.variables or self.var_files:
            raise click.UsageError("this command reads no stack file. Leave out --var.")
        flags = {**provider_flags(**self.flags), "provider": registry.KUBERAY}
        return cast(Kubernetes, registry.choose(None, flags))


def _variables(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair[1:] for pair in pairs):
        raise click.BadParameter("write it as NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda c, d: d(c), reversed(decorators), command)


def where_options_without_file(command: Command) -> Command:
    """Adds the options for the target, and passes them, with FILE and --stack, as `where`."""

    @stacked(
        click.option(
            "--provider", metavar="local|kuberay", help="Where to run, whatever the file says."
        ),
        click.option("--namespace", "-n", metavar="NAME", help="The Kubernetes namespace."),
        click.option("--context", metavar="NAME", help="The kubeconfig's context."),
        click.option("--kubeconfig", type=click.Path(dir_okay=False), help="The kubeconfig file."),
        click.option(
            "--var",
            "variables",
            multiple=True,
            metavar="NAME=VALUE",
            callback=_variables,
            help="A value for rayinfra.var in the stack file.",
        ),
        click.option(
            "--var-file",
            "var_files",
            multiple=True,
            type=click.Path(),
            help="Such values, from a TOML file. --var wins.",
        ),
    )
    @functools.wraps(command)
    def with_where(**arguments: Any) -> Any:
        hints.begin(click.get_current_context())
        where = Where(
            arguments.pop("file", None),
            arguments.pop("stack_name", None),
            arguments.pop("variables"),
            {flag: arguments.pop(flag) for flag in _FLAGS},
            arguments.pop("var_files"),
        )
        return command(where, **arguments)

    return with_where


where_options = stacked(
    click.argument("file", required=False, type=click.Path()), where_options_without_file
)
stack_option = click.option(
    "--stack", "stack_name", metavar="NAME", help="Go by the stack's name, with no stack file."
)
version_option = click.option(
    "--kuberay-version", metavar="X.Y", help="Refuse what that version of KubeRay lacks."
)
target_option = click.option(
    "--target", multiple=True, metavar="ADDRESS", help="Only this, and what it is ordered after."
)
replace_option = click.option(
    "--replace", multiple=True, metavar="ADDRESS", help="Replace this, or run this job again."
)
lock_timeout_option = click.option(
    "--lock-timeout",
    default="1m",
    show_default=True,
    metavar="DURATION",
    help="How long to wait for the lock.",
)
parallelism_option = click.option(
    "--parallelism",
    default=10,
    show_default=True,
    metavar="N",
    help="The most steps, and running jobs, at once.",
)
require_fit_option = click.option(
    "--require-fit",
    is_flag=True,
    help="Fail if a quota, a bound or the nodes keep it from starting.",
)
