import json
import os
from pathlib import Path

data = Path(os.environ["DATA"])
data.mkdir(parents=True, exist_ok=True)
points = [(x / 10, 3 * x / 10) for x in range(10)]
(data / "points.json").write_text(json.dumps(points))
print(f"prepared {len(points)} points")
