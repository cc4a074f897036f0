"""What the running engine cannot see into: custom rules, solvers, and parts moved to another backend."""

from adinterface._custom.roots import implicit

__all__ = ["implicit"]
