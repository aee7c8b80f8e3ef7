"""Train a model, then serve it. Edit train/train.py and apply again: no request fails."""

from rayinfra import Application, ClusterSpec, Head, Job, Service, Stack, var

spec = ClusterSpec(image=var("image", "rayproject/ray:2.61.0"), head=Head(cpu=1))

train = Job("train", "python train.py", spec, working_dir="train", outputs=["model"])

# This model is two numbers. A real one would be a path in a bucket or on a volume.
app = Application("app:build", args={"model": train.output("model")})
api = Service("api", app, spec, working_dir="serving")

stack = Stack("serving", [api])
