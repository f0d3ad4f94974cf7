"""One file for each kind of column, each with the same few methods."""
