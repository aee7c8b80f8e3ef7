import json
import os

with open(os.environ["RAYINFRA_OUTPUT"], "w") as file:
    json.dump({"model": "models/churn-v1"}, file)
