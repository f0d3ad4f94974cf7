"""Reading datasets from files, and writing results."""
