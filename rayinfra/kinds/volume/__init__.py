"""`Volume`: a claim, which is planned and written as a manifest is."""
