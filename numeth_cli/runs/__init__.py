"""Takes a spec through its study to a run directory."""
