"""A strict stand-in for CuPy over NumPy, for a process of its own: `python -m pytest -p gpu.standin.plugin`.

It allows only what the installed CuPy has, refuses what CuPy refuses, is hostile where CuPy is silent, and
counts transfers and synchronisations. It cannot show races, speed, or the rounding of CUDA's libraries.
"""
