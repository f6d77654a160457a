"""Lists what Barracuda 3.0 refuses or misreads, and the remedies."""

from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.barracuda import (
    broadcasts,
    folding,
    kernels,
    ranks,
    windows,
)

PITFALLS = (
    *both.PITFALLS,
    *kernels.PITFALLS,
    *ranks.PITFALLS,
    *broadcasts.PITFALLS,
    *windows.PITFALLS,
    *folding.PITFALLS,
)
