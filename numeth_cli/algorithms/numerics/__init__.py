"""Mathematics that several groups share."""
