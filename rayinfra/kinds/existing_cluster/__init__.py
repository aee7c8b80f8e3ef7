"""`ExistingCluster`: someone else's, which has no steps."""
