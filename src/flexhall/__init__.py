"""Cut a data center's power bill with validated demand-response bids and safe cooling advice."""

import lazy_loader

# `__init__.pyi` lists the exports. Each is imported on first use, so that `import flexhall` and
# `flexhall --help` do not load Numba, pandas or JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
