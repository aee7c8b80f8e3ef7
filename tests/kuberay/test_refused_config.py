"""Serve's refusal of a config quotes its two ends, and the last may be that of a secret."""

import http.server
import json
import threading

import pytest

from rayinfra.lifecycle.live import ROLLOUT, SERVICE, Live
from rayinfra_kuberay import rollouts
from rayinfra_local.dashboard import Dashboard, Rejected
from rayinfra_local.statuses import HEAD, Node

QUOTED = ", input_value={'name': 'default', 'runt...mnopqrstuvwxyz012345'}}}"
REFUSAL = (
    "2 validation errors for ServeDeploySchema\n"
    f"applications.0\n  Value error, no [type=value_error{QUOTED}, input_type=dict]\n"
    "target_capacity\n  Too high [type=less_than_equal, input_value=101, input_type=int]"
)


def test_kuberay_leaves_that_out():
    event = {
        "reason": rollouts.REFUSED_CONFIG,
        "message": f"it got 400 Bad Request, err: {REFUSAL}",
        "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"},
    }
    service = Live(SERVICE, "api", "", "", 0, marks={ROLLOUT: json.dumps({"since": 1})})
    [obstacle] = rollouts.refusals(service, [event])
    assert obstacle.message == f"Serve refuses its config: {REFUSAL.replace(QUOTED, '')}"


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        self.send_response(400)
        self.end_headers()
        self.wfile.write(REFUSAL.encode())


def test_so_does_the_local_provider():
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        dashboard = Dashboard(Node(HEAD, dashboard=f"127.0.0.1:{server.server_port}"), None)
        with pytest.raises(Rejected) as refusal:
            dashboard.ask("/api/serve/applications/", "PUT")
    assert str(refusal.value) == REFUSAL.replace(QUOTED, "")
