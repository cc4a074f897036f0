"""The NumPy front end: what makes a traced array behave as an `ndarray`, written once for every backend.

Importing a module registers its functions.
"""

from adinterface._frontend import array, basics, fft, linalg, products, reducing, shaping, special, ufuncs

__all__ = ["array", "basics", "fft", "linalg", "products", "reducing", "shaping", "special", "ufuncs"]
