import os

import mlkit


def error(name):
    model = mlkit.read(name)
    return sum((mlkit.predict(model, x) - y) ** 2 for x, y in mlkit.read("rows.json"))


best = min((name for key, name in os.environ.items() if key.startswith("MODEL_")), key=error)
print(f"the best is {best}")
mlkit.report(best=best)
