"""Finding the groups of related rows in a sample."""
