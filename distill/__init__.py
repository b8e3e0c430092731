"""Turn a reinforcement-learning task, or a trained agent, into a tiny policy in one file.

The public names are listed in `__init__.pyi`, and each is imported on first access.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
