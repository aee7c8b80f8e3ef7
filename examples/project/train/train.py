import statistics
import sys
import zlib

import mlkit

power, rows = int(sys.argv[1]), mlkit.read("rows.json")
slope, intercept = statistics.linear_regression([x**power for x, _ in rows], [y for _, y in rows])
model = {"power": power, "slope": slope, "intercept": intercept}
# A new model gets a new name, so that the service rolls out and the old one keeps its file.
name = f"model-{power}-{zlib.crc32(repr(model).encode()):08x}.json"
mlkit.write(name, model)
mlkit.report(model=name)
