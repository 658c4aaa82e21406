"""Constrained Bayesian optimization over arrays.

An input row holds the decision variables, then any context variables, which are observed and never
set. The objective is minimized, and each constraint is an upper limit on a modeled quantity.

The exported names, which `__init__.pyi` lists, load on first use because JAX is slow to import.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
