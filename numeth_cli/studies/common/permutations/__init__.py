"""Specs, reports and figures shared by the `perm` studies."""
