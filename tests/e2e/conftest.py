import pytest

from rayinfra import Cluster, ExistingCluster
from tests.support.targets import make_target, on_both


@pytest.fixture(scope="module", params=on_both("warm"))
def warm(request):
    """A target with one running cluster, `warm.existing`, that another stack owns."""
    with make_target(request, request.param) as target:
        target.owned = Cluster("warm", target.spec(head={"ray_resources": {"CPU": 2}}))
        target.owner = target.stack(target.owned)
        target.owner.apply()
        target.existing = ExistingCluster("warm")
        yield target
