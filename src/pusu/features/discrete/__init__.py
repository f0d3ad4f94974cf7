"""Features whose values have ids: text, categories and count matrices."""
