"""A program as C99 that stands alone, from the same lowering and kernels as the CPU's."""
