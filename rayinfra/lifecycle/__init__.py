"""What lives beside a workload, and the rules that act on it.

This package also runs inside the reaper's pod, so it uses the standard library of Python 3.9 only.
"""
