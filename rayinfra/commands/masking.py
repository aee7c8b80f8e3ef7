"""Keeping secret variables out of the errors of every command."""

from collections.abc import Iterator
from contextlib import contextmanager

from rayinfra.lifecycle.errors import RayInfraError
from rayinfra.planning.secrets import SecretVariables
from rayinfra.resources.variables import Source, secrets_of


@contextmanager
def masked_errors(source: Source | None) -> Iterator[None]:
    """An error keeps its type and what it carries. Its cause may quote the secret too, and goes."""
    try:
        yield
    except RayInfraError as error:
        masked = SecretVariables(secrets_of(source).values()).mask(str(error))
        if masked == str(error):
            raise
        error.args = (masked,)
        raise error from None
