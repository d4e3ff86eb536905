"""What the `surrogate` studies share."""
