"""Converting any input into batches of typed arrays."""
