"""Schedules: graphs of jobs that run by the clock, with no client."""
