import click

from rayinfra.cli.options import Where, stack_option, where_options
from rayinfra.cli.output import say
from rayinfra.lifecycle.live import JobState


@click.command()
@click.argument("job")
@stack_option
@where_options
def cancel(where: Where, job: str) -> None:
    """Stop a job, or keep a waiting one from starting. The next apply runs it again."""
    result = where.stack().cancel(job)
    if result.address.startswith("schedule."):
        say(f"{result.address}: {result.message}")
        return
    already = "" if result.state is JobState.STOPPED else "had already "
    say(f"{result.address}: {result.name} {already}{result.state}")
