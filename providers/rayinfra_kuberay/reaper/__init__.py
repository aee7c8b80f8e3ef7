"""The in-cluster reaper: one small pod per namespace that calls `sweep`."""
