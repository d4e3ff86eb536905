"""Reports, figures and exports shared by the `fem` studies."""
