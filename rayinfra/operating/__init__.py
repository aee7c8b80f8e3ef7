"""What users do with a stack besides planning and applying it."""
