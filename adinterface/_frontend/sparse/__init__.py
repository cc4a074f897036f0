"""Sparse matrices whose values may be traced. Importing this loads `scipy.sparse`."""

from adinterface._frontend.sparse import methods  # noqa: F401
from adinterface._frontend.sparse.classes import PROXIES, proxy, with_data

__all__ = ["PROXIES", "proxy", "with_data"]
