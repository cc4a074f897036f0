"""The sparsity pattern of a function's Jacobian, from the dependency rule of each step."""
