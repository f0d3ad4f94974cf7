"""Parsers for each type of cell, whether it is typed or written as text."""
