"""Transforms: VJP, JVP, vmap and sparsity. Importing this registers their rules with the IR."""

from adinterface._transforms import control_jvp, control_vjp, control_vmap, jvp, vjp, vmap  # noqa: F401
