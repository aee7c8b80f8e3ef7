"""`Manifest`: any other object."""
