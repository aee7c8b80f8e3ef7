"""Stack files from manifests and from live objects."""
