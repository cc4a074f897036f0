"""The functions of `np.linalg`."""
