"""Users' files in; models, checkpoints and run folders out."""

from mm_jax.io.alphabets import Alphabet
from mm_jax.io.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from mm_jax.io.errors import InputError
from mm_jax.io.model_files import SequenceModels, load_models, save_models
from mm_jax.io.sequence_files import SequenceData, read_sequences

__all__ = [
    "Alphabet",
    "Checkpoint",
    "InputError",
    "SequenceData",
    "SequenceModels",
    "load_checkpoint",
    "load_models",
    "read_sequences",
    "save_checkpoint",
    "save_models",
]
