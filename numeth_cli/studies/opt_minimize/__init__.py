"""`opt minimize`: design optimization."""
