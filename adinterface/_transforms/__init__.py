"""Transforms: VJP, JVP, vmap and sparsity. Importing this registers their rules with the IR."""

from adinterface._transforms import control_vjp, jvp, vjp, vmap  # noqa: F401
