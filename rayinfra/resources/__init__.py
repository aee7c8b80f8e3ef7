"""What users declare: frozen values that are checked when they are built."""
