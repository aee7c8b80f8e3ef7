"""Kubernetes as a store. It also runs in the reaper's pod: standard library of Python 3.9 only."""
