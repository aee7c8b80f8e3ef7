from ray import serve


@serve.deployment
class Predictor:
    def __init__(self, slope, intercept):
        self.slope, self.intercept = slope, intercept

    def __call__(self, request):
        return {"y": self.slope * float(request.query_params.get("x", 0)) + self.intercept}


def build(args):
    return Predictor.bind(**args["model"])
