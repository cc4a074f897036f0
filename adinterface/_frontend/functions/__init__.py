"""NumPy's functions over the primitives, by family."""
