import json
import os
from pathlib import Path

model = json.loads((Path(os.environ["DATA"]) / "model.json").read_text())
print(f"the slope is {model['slope']:.2f}")
