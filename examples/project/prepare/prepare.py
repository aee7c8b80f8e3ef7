import json
import os
import sys
from pathlib import Path

# A real job would query its warehouse with the token.
if not os.environ["WAREHOUSE_TOKEN"]:
    sys.exit("the warehouse needs a token")
rows = [[x, 2 * x**2 + 1] for x in range(int(sys.argv[1]))]
Path(os.environ["DATA"], "rows.json").write_text(json.dumps(rows))
print(f"prepared {len(rows)} rows")
