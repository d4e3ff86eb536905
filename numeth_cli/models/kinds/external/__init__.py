"""A model that somebody else evaluates: a laboratory, or a solver on another machine."""
