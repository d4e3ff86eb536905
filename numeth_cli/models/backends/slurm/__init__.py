"""The backend for a SLURM cluster whose nodes share the runs directory's file system."""
