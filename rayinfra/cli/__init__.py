"""The command line. It parses and prints, and decides nothing."""

from __future__ import annotations

import gc
import keyword
import os
import pkgutil
import signal
import sys
from importlib import import_module
from types import FrameType

import click

from rayinfra.cli import commands
from rayinfra.cli.output import say_error
from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.lifecycle.version import __version__

ERROR, INTERRUPTED = 1, 130


class _Commands(click.Group):
    """Each file in `commands/` is a command, and is loaded only when that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = self.list_commands(ctx)
        # With all of them loaded, click can say which one was meant.
        for name in [cmd_name] if cmd_name in known else known:
            file = name + "_" * keyword.iskeyword(name)
            self.add_command(getattr(import_module(f"{commands.__name__}.{file}"), file))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """With the whole first sentence of each, which click would cut to one line."""
        found = filter(None, (self.get_command(ctx, name) for name in self.list_commands(ctx)))
        with formatter.section("Commands"):
            formatter.write_dl([(str(c.name), c.get_short_help_str(limit=200)) for c in found])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="rayinfra", message="%(prog)s %(version)s")
def rayinfra() -> None:
    """Plan and apply Ray clusters and jobs, on KubeRay or on this machine.

    Start with `rayinfra init`, then `rayinfra plan`.
    """


def _interrupt(signal_number: int, frame: FrameType | None) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(INTERRUPTED))
    raise KeyboardInterrupt


def _run() -> int:
    try:
        return int(rayinfra.main(prog_name="rayinfra", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return ERROR  # not click's 2, which means pending changes here
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except RayInfraError as error:
        say_error(str(error))
        return ERROR
    except Exception as error:
        if os.environ.get("RAYINFRA_DEBUG"):
            raise
        say_error(f"unexpected {error!r}. This is a bug: RAYINFRA_DEBUG=1 shows where it is.")
        return ERROR


def main() -> None:
    # A plan builds many small objects and no cycles, so looking for cycles that often is waste.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    code = _run()
    gc.freeze()
    sys.exit(code)
