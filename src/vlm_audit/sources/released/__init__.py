"""Public data sets, a file for each, read as they were released."""
