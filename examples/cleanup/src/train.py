import os

if os.environ["FAIL"] == "True":
    raise RuntimeError("the loss is NaN")
print("trained")
