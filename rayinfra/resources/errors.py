from rayinfra.lifecycle.errors import RayInfraError


class DeclarationError(RayInfraError, ValueError):
    """Something that was declared cannot work. Nothing has been written."""
