import re
import shlex

import click
from attrs import evolve

import rayinfra
from rayinfra.applying.events import Event, EventKind
from rayinfra.cli.options import Where, where_options_without_file
from rayinfra.cli.output import say
from rayinfra.loading import DEFAULT_FILE
from rayinfra.resources.clusters import AnyCluster

_EXIT_CODE = re.compile(r"exit code (-?\d+)")
_RAYS_OWN = re.compile(r"Running entrypoint for job |\S+ \S+\tINFO job_manager")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--cluster", required=True, metavar="NAME", help="One of the stack file's, or any that runs."
)
@click.option("--working-dir", type=click.Path(), help="A folder to send, and to run it in.")
@click.option("--file", type=click.Path(), help=f"The stack file, if it is not {DEFAULT_FILE}.")
@where_options_without_file
@click.argument("command", nargs=-1, required=True)
def run(where: Where, cluster: str, working_dir: str | None, command: tuple[str, ...]) -> int:
    """Run one command on a cluster now, with its output and its exit code."""
    stack = where.stack_if_any()
    job = rayinfra.Job("run", shlex.join(command), _find(stack, cluster), working_dir=working_dir)
    try:
        rayinfra.run(job, provider=where.provider_of(stack), on_event=_show)
    except rayinfra.JobFailedError as error:
        message = error.result[job].message
        if not (code := _EXIT_CODE.search(message)):
            raise rayinfra.RayInfraError(f"the command did not finish: {message}") from None
        # As a shell reports a signal.
        return int(code[1]) if int(code[1]) > 0 else 128 - int(code[1])
    return 0


def _find(stack: rayinfra.Stack | None, name: str) -> AnyCluster:
    for resource in stack.all_resources if stack else ():
        if isinstance(resource, AnyCluster) and name in (resource.name, resource.address):
            # The stack's own settings for it stay with the stack.
            if isinstance(resource, rayinfra.SharedCluster):
                return evolve(resource, depends_on=(), prevent_destroy=False)
            name = resource.name
    return rayinfra.ExistingCluster(name)


def _show(event: Event) -> None:
    """Standard output has only the command's own."""
    if event.kind is EventKind.LOG:
        click.echo(event.message, err=bool(_RAYS_OWN.match(event.message)))
    elif event.kind in (EventKind.WAITING, EventKind.INTERRUPTED):
        say(event.message, "yellow", err=True)
    elif event.kind is EventKind.STARTED and not event.address.startswith("job."):
        say(f"{event.address}: {event.message}", "dim", err=True)
