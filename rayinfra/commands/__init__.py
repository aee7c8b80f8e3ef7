"""What users do with a stack besides planning and applying it, by the name of the command."""
