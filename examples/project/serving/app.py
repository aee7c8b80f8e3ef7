import mlkit
from ray import serve


@serve.deployment
class Predictor:
    def __init__(self, name):
        self.model = mlkit.read(name)

    def __call__(self, request):
        return {"y": round(mlkit.predict(self.model, float(request.query_params.get("x", 0))), 3)}


def build(args):
    return Predictor.bind(args["model"])
