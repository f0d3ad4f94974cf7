"""Comparing new rows with the counts of a feature."""
