"""Explanations, importances and summaries of a model."""
