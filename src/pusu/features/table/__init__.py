"""Number and category columns under `auto`."""
