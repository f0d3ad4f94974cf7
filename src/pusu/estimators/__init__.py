"""The public estimators, and the functions that train, load and merge them."""
