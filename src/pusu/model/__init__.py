"""Columns and a prior become scores; the blend, explanations, metrics and the model file."""
