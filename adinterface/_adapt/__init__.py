"""Making other people's code differentiable without editing it."""

from adinterface._adapt.adaptation import adapt

__all__ = ["adapt"]
