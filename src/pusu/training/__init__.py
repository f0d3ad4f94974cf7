"""Fitting and updating a model."""
