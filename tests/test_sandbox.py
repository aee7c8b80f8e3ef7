from tests.sandbox.network import routes_out


def test_the_sandbox_has_no_route_out(isolated):
    assert routes_out() == []
