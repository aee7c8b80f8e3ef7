"""`Service`: Ray Serve on a cluster of its own."""
