"""What training, evaluation and serving share."""

import json
import os
from pathlib import Path


def read(name):
    return json.loads(Path(os.environ["DATA"], name).read_text())


def write(name, value):
    Path(os.environ["DATA"], name).write_text(json.dumps(value))


def report(**outputs):
    Path(os.environ["RAYINFRA_OUTPUT"]).write_text(json.dumps(outputs))


def predict(model, x):
    return model["slope"] * x ** model["power"] + model["intercept"]
