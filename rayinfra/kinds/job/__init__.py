"""`Job`: submitted once."""
