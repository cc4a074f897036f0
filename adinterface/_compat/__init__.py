"""All that we know of Python's internals and of other libraries' private names.

Frames, bytecode, the garbage collector and private names change between releases without notice. They are
used only here and in each adapter's `_compat.py`, so a new release means reading these files and no others.
"""
