"""`SharedCluster`: a claim on one that equal specs share."""
