"""Rendering of a result as text tables, Markdown, HTML, figures and JUnit XML."""
