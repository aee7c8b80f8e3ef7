"""A Serve application to deploy, and a steady stream of requests to it."""

import http.client
import json
import threading
from urllib.parse import urlsplit

APP = """
import os
from ray import serve
from api.shared import WORD

@serve.deployment(ray_actor_options={"num_cpus": 0}, user_config={"mood": "calm"})
class Model:
    def __init__(self, args):
        if args.get("broken"):
            raise ValueError("no such model: " + args["broken"])
        self.args = args
        print("model loaded")

    def reconfigure(self, config):
        self.mood = config["mood"]

    def __call__(self, request):
        return {
            "code": CODE, "args": self.args, "mood": self.mood, "word": WORD,
            "env": os.environ.get("GREETING"),
            "replica": serve.get_replica_context().replica_id.unique_id,
        }

def build(args):
    return Model.bind(args)
"""


def write_app(folder, code):
    """One package and nothing beside it, since Ray strips a zip's lone top folder."""
    (folder / "serving" / "api").mkdir(parents=True, exist_ok=True)
    (folder / "serving" / "api" / "app.py").write_text(f"CODE = {code}\n{APP}")
    (folder / "serving" / "api" / "shared.py").write_text("WORD = 'shipped'\n")


def ask(url):
    """On a new connection."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request("GET", "/")
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, (response.status, body)
        return json.loads(body)
    finally:
        connection.close()


class Traffic:
    """Leaving the block checks that requests were sent, and that none failed."""

    def __init__(self, url):
        self.url, self.answered, self.failures = url, 0, []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)

    def _send(self):
        while not self._stop.wait(0.1):
            try:
                ask(self.url)
                self.answered += 1
            except Exception as error:
                self.failures.append(repr(error))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._stop.set()
        self._thread.join()
        print(f"{self.answered} requests were answered, and {len(self.failures)} failed")
        assert kind or (self.answered and not self.failures), self.failures[:5]
