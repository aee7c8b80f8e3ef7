"""Whether a stack fits, and what it costs. Pure: demand and room go in, and findings come out."""
