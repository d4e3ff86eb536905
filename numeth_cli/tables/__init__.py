"""The one reader of data tables: CSV, TSV, whitespace-separated and xlsx."""
