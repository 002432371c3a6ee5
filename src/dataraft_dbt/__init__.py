"""Turn a successful dbt build into an immutable, contract-checked release.

`__init__.pyi` lists the public names. Each is imported when first used, so that a command starts
quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
