"""Number columns under the textbook methods."""
