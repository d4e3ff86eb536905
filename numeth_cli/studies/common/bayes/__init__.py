"""What `bayes calibrate` and `bayes compare` share."""
