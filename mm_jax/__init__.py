"""Metric-informed machine learning in JAX.

Import from the sub-packages, such as `mm_jax.geometry` and `mm_jax.sequences`. "The thesis" is
S. Adhikary, *Mind the Metric: Methods in Metric-Informed Machine Learning*, PhD thesis, University
of Washington, 2025.
"""

__version__ = "0.1.0"
