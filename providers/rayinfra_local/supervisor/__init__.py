"""The process that does for a folder what KubeRay's operator and the reaper do for a namespace.

It keeps nothing in memory that matters, so it can be killed at any moment and started again.
"""
