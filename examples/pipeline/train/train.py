import argparse
import json
import os
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
epochs = parser.parse_args().epochs

data = Path(os.environ["DATA"])
points = json.loads((data / "points.json").read_text())
slope = 0.0
for _ in range(epochs):
    slope -= sum(x * (slope * x - y) for x, y in points) / len(points)
(data / "model.json").write_text(json.dumps({"slope": slope}))
print(f"trained for {epochs} epochs")
