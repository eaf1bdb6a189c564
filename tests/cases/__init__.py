"""The one table of cases. Each module here adds its `CASES` and its `REFUSALS`."""

import importlib
import pkgutil

_modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
CASES = [case for module in _modules for case in getattr(module, "CASES", ())]
REFUSALS = [refusal for module in _modules for refusal in getattr(module, "REFUSALS", ())]
