from tests.planning.conftest import kuberay, no_pauses, world  # noqa: F401
