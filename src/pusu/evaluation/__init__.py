"""Metrics of a model on labelled rows."""
