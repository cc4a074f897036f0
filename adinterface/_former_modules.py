"""Pickles name private modules, so each module that a release's pickles can name stays importable."""

import importlib
import sys

_NOW_AT = {
    "_errors": "_core.errors",
    "_operators.checking": "_diagnose.gradient_check",
    "_operators.mixing": "_custom",
    "_operators.mixing.rules": "_custom.rules",
    "_operators.nonfinite": "_diagnose.nonfinite",
    "_selectors": "_core.selectors",
    "_stopping": "_operators.stopping",
    "_styles": "_call.styles",
}

for _former, _present in _NOW_AT.items():
    sys.modules[f"adinterface.{_former}"] = importlib.import_module(f"adinterface.{_present}")
