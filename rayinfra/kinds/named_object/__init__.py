"""What clusters and manifests have in common: one object, owned under its declared name."""
