"""What lives beside a workload, and the rules that act on it.

This package also runs inside the reaper's pod, so it uses only Python 3.9's standard library, and
cronsim, which travels with it.
"""
