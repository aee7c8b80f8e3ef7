"""What runs inside a node. Only this package imports Ray."""
