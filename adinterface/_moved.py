"""Where the names in old pickles are now.

A pickle names the module of each class and function in it. Public names now give their public module, but
earlier releases wrote private ones, so each such module that has moved since stays importable.
"""

import importlib
import sys

_MOVED = {
    "_core.primitive": "_ir.primitive",
    "_errors": "_core.errors",
    "_operators.checking": "_diagnose.gradient_check",
    "_operators.mixing": "_custom",
    "_operators.mixing.rules": "_custom.rules",
    "_operators.nonfinite": "_diagnose.nonfinite",
    "_prepare": "_jit",
    "_prepare.prepared": "_jit.prepared",
    "_selectors": "_core.selectors",
    "_stopping": "_operators.stopping",
    "_styles": "_call.styles",
}

for _former, _present in _MOVED.items():
    sys.modules[f"adinterface.{_former}"] = importlib.import_module(f"adinterface.{_present}")
