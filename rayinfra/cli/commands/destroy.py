import functools
from typing import Any

import click

from rayinfra.cli.commands.apply import apply_options, ask_first, carry_out
from rayinfra.cli.options import Where, stack_option, target_option, where_options


@click.command()
@stack_option
@apply_options
@target_option
@where_options
def destroy(where: Where, auto_approve: bool, as_json: bool, **options: Any) -> None:
    """Delete all that the stack owns, and release its shared clusters."""
    stack = where.stack()
    if auto_approve:
        carry_out("Destroy", functools.partial(stack.destroy, **options), as_json)
    else:
        ask_first("Destroy", stack, as_json, options, destroy=True)
