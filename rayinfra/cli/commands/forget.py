import click

from rayinfra.cli.options import Where, lock_timeout_option, stack_option, where_options
from rayinfra.cli.output import say


@click.command()
@click.argument("address")
@stack_option
@lock_timeout_option
@where_options
def forget(where: Where, address: str, lock_timeout: str) -> None:
    """Give up ownership of a resource, and delete nothing."""
    where.stack().forget(address, lock_timeout=lock_timeout)
    say(f"{address}: forgotten. It is left as it is, and no longer expires.")
    say("Remove it from the stack file too, if it is still there.")
