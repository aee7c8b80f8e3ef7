"""From declarations and a snapshot to a plan. Pure: it reads no clock and calls no backend."""
