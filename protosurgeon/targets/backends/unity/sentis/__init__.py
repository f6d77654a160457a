"""Lists what Sentis 2.1 to 2.4 refuse or misread, and the remedies."""

from protosurgeon.targets.backends.unity import both
from protosurgeon.targets.backends.unity.sentis import dtypes, folding, kernels

PITFALLS = (*both.PITFALLS, *dtypes.PITFALLS, *kernels.PITFALLS, *folding.PITFALLS)
