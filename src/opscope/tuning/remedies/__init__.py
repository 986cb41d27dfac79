"""Every remedy: the `propose` of each module here that has one."""

from importlib import import_module
from pkgutil import iter_modules

from opscope.tuning.remedy import Remedy

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
REMEDIES: list[Remedy] = [module.propose for module in _MODULES if hasattr(module, "propose")]
