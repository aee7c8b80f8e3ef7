"""A folder for each kind of resource: its planning (pure), its steps and its status."""
