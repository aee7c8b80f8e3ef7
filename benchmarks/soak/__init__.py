"""Stacks applied, destroyed and killed at random, and a verdict on what their jobs wrote."""
