"""The traced array's behaviour: NumPy's protocols, views and indexing."""
