"""The private names of JAX's that the adapter needs. One that is gone fails only what uses it."""

from __future__ import annotations

import jax

from adinterface.extend import private

_TOKENS = private("jax._src.dispatch:runtime_tokens", "compiled code that calls Python")


def require_waiting() -> None:
    """Refuse to compile a callback whose exception `finish_callbacks` could not report."""
    if not _TOKENS:
        _TOKENS()


def finish_callbacks() -> Exception | None:
    """Finish this thread's compiled code that calls Python, and give its error if it has one."""
    if not _TOKENS or not _TOKENS.output_runtime_tokens:
        return None
    try:
        _TOKENS.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        _TOKENS.clear()  # JAX would raise it again at every later wait, and at exit.
        failure: Exception = error
        return failure
    return None
