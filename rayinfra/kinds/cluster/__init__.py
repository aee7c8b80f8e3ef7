"""`Cluster`: one that the stack owns."""
