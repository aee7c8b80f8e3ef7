import click

from rayinfra.cli.options import Where, stack_option, where_options
from rayinfra.cli.output import say
from rayinfra.lifecycle.live import JobState


@click.command()
@stack_option
@click.option("--of", metavar="ADDRESS", help="Only this job's runs, or this schedule's ticks.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@where_options
def history(where: Where, of: str | None, as_json: bool) -> None:
    """Show what has run, newest first: when, why, and how it ended."""
    found = where.stack().history(of)
    click.echo(found.to_json() if as_json else str(found))
    failed = next((run for run in found if run.state is JobState.FAILED), None)
    if failed and not as_json:
        # A tick's message begins with the address of a job that failed.
        job = failed.address if failed.address.startswith("job.") else failed.message.split(" ")[0]
        if job.startswith("job."):
            command = f"rayinfra logs {job.removeprefix('job.')} --run {failed.name}"
            say(f"\n`{command}` shows the log of the latest failure.")
