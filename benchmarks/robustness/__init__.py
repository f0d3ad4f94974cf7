"""Accuracy on perturbed data. Each module but `cases` and `__main__` has `iterate_cases(directory)`."""
