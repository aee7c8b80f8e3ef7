import os

print(f"scored {os.environ['DAY']}")
