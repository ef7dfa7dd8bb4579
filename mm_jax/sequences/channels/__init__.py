"""Quantum channels and measurements. Columns are stacked, as in QuTiP: vec(X) = X.T.ravel()."""

from mm_jax.sequences.channels.checks import ChannelInspection, inspect_channel, kraus_rank
from mm_jax.sequences.channels.dilations import (
    kraus_to_stinespring,
    partial_trace,
    stinespring_to_kraus,
    unitary_dilation,
)
from mm_jax.sequences.channels.measurements import (
    Measured,
    apply_channel,
    kraus_to_povm,
    measure,
    povm_to_kraus,
    projective_measurement,
)
from mm_jax.sequences.channels.representations import (
    canonical_kraus,
    choi_to_kraus,
    choi_to_liouville,
    kraus_to_choi,
    kraus_to_liouville,
    liouville_to_choi,
    liouville_to_kraus,
)

__all__ = [
    "ChannelInspection",
    "Measured",
    "apply_channel",
    "canonical_kraus",
    "choi_to_kraus",
    "choi_to_liouville",
    "inspect_channel",
    "kraus_rank",
    "kraus_to_choi",
    "kraus_to_liouville",
    "kraus_to_povm",
    "kraus_to_stinespring",
    "liouville_to_choi",
    "liouville_to_kraus",
    "measure",
    "partial_trace",
    "povm_to_kraus",
    "projective_measurement",
    "stinespring_to_kraus",
    "unitary_dilation",
]
