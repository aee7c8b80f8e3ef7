"""The errors that a store raises."""


class RayInfraError(Exception):
    """Base of every error that rayinfra raises on purpose. Its text is fit to show to a user."""


class ProviderError(RayInfraError):
    """The target refused a request or could not be reached."""


class Forbidden(ProviderError):
    """The caller lacks a permission. This never means that the object is absent."""


class Unreachable(ProviderError):
    """The target did not answer, even after retries."""


class Conflict(ProviderError):
    """The object exists already, or has changed since it was read."""


class Gone(ProviderError):
    """The object does not exist."""


class NoHead(ProviderError):
    """The cluster has no running head, so Ray cannot be running anything there."""


class Unanswered(ProviderError):
    """The cluster's head runs, but Ray gave no usable answer."""
