"""Sparse counts by id and class, and the scores cached from them."""
