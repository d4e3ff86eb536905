"""One package for each command, joining a spec to the algorithms."""
