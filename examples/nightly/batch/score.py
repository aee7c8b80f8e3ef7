import os

print(f"scored {os.environ['ROWS']} with {os.environ['MODEL']}")
