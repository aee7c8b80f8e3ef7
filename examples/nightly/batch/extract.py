import json
import os
from datetime import datetime, timedelta

# The tick's own time, so that a late run or a backfill reads the right day.
day = datetime.fromisoformat(os.environ["RAYINFRA_SCHEDULED_AT"]).date() - timedelta(days=1)

with open(os.environ["RAYINFRA_OUTPUT"], "w") as file:
    json.dump({"rows": f"events/{day}"}, file)
