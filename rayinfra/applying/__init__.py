"""Carrying out a plan: ordered and parallel steps, under the stack's lock."""
