import json
import os
import statistics
from pathlib import Path

slope, intercept = statistics.linear_regression([0, 1, 2, 3], [1, 4, 7, 10])
model = {"slope": slope, "intercept": intercept}
Path(os.environ["RAYINFRA_OUTPUT"]).write_text(json.dumps({"model": model}))
