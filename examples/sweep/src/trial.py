import sys

rate, weight = float(sys.argv[1]), 1.0
for _ in range(20):
    weight -= rate * 2 * weight
print(f"rate {rate}: loss {weight**2:.4f}")
