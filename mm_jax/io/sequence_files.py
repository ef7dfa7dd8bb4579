"""Users' files of sequences, in any of the formats, as one data set."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mm_jax.io.alphabets import Alphabet, choose_alphabet, encode_records, listed_symbols
from mm_jax.io.errors import InputError, lookalikes, quoted
from mm_jax.io.reading import Line, read_bytes, split_label, text_lines
from mm_jax.io.records import Records, canonical, require_within_limit
from mm_jax.io.sequence_formats import read_fasta, read_fastq, read_npy
from mm_jax.io.sequence_text import read_plain, read_table
from mm_jax.sequences import MISSING

FORMATS = ("auto", "fasta", "fastq", "characters", "tokens", "series", "table")


@dataclass(frozen=True)
class SequenceData:
    """Sequences of symbol numbers, and what their files said about them.

    Attributes:
        sequences: integer vectors, with `MISSING` for a missing symbol.
        alphabet: how the symbols were spelled.
        ids: a name for each sequence; its number from 1 if the file gives none.
        labels: a class for each sequence, or None.
        places: the file and line of each sequence, for messages.
        notes: what was decided while reading, for the user to check.
    """

    sequences: list[np.ndarray]
    alphabet: Alphabet
    ids: list[str]
    labels: list[str] | None
    places: list[str]
    notes: tuple[str, ...] = ()

    def subset(self, indices: Sequence[int]) -> "SequenceData":
        """The chosen sequences."""
        return replace(
            self,
            sequences=[self.sequences[index] for index in indices],
            ids=[self.ids[index] for index in indices],
            labels=self.labels and [self.labels[index] for index in indices],
            places=[self.places[index] for index in indices],
        )


def _detect_format(lines: list[Line], known: Collection[str]) -> str:
    starts = [text.lstrip()[0] for _, text in lines[:10_000] if text.strip()]
    starts = [start for start in starts if start not in "#;"]
    if starts[:1] == ["@"] and "@" not in known:
        return "fastq"
    if ">" in known or ">" not in starts:
        return "characters" if " " in known else "table"
    # Lines of arrows, such as "><<>", are not FASTA. Text above a FASTA header is a fault in one.
    arrows = sum(">" in text.lstrip()[1:] and " " not in text.strip() for _, text in lines[:100])
    return "table" if 2 * arrows > len(starts[:100]) else "fasta"


def _read_file(
    path: Path,
    form: str,
    columns: dict[str, str],
    has_header: bool | None,
    known: Collection[str],
    strict_labels: bool,
) -> Records:
    data = read_bytes(path)
    is_array = data.startswith(b"\x93NUMPY")
    lines = [] if is_array else text_lines(path, data)
    if is_array:
        form = "npy"
    elif form == "auto":
        form = "table" if "sequence" in columns else _detect_format(lines, known)
    if form != "table" and (has_header or set(columns.items()) - {("label", "none")}):
        raise InputError(
            f"{path}: read as {form}, which has no header or columns. Leave out those options, or "
            "give a table."
        )

    if is_array:
        records = read_npy(path, data)
    elif form in ("fasta", "fastq"):
        records = (read_fasta if form == "fasta" else read_fastq)(path, lines, known)
    elif form == "table":
        records = read_table(
            path, lines, columns, has_header=has_header, known=known, strict_labels=strict_labels
        )
    else:
        records = read_plain(path, lines, form, known)
    if not records.codes.size:
        raise InputError(f"{path}: the file is empty: it holds no sequences. Check the path.")
    if len(records.lengths) > 1 and np.median(records.lengths) < 6 and not records.biological:
        records.notes.append(
            f"{path}: each line is its own short sequence. If the lines are the steps of one "
            "sequence, give --format series."
        )
    return records


def _labels(files: list[Records], given: list[str | None]) -> list[str] | None:
    if len(files) == 1 and given[0] is None:
        return files[0].labels
    labels, stems = [], dict[str, Path]()
    for records, label in zip(files, given, strict=True):
        if label is None and records.labels is None:
            label = Path(records.path.name.removesuffix(".gz")).stem
            if label in stems:
                raise InputError(
                    f"{records.path}: its name gives the same label, {quoted(label)}, as "
                    f"{stems[label]}. Label each file as LABEL=FILE."
                )
            stems[label] = records.path
        labels += [label] * len(records.lengths) if label else records.labels or []
    return labels


def read_sequences(
    *sources: str | Path,
    alphabet: str | Alphabet = "auto",
    missing: Sequence[str] = (),
    format: str = "auto",
    header: bool | None = None,
    sequence_column: str | int | None = None,
    label_column: str | int | None = None,
    id_column: str | int | None = None,
    strict_labels: bool = True,
) -> SequenceData:
    """Read FASTA, FASTQ, lines of characters or tokens, tables or .npy, gzipped or not.

    Args:
        sources: paths, or "LABEL=PATH". Of several files, each one without a label column is a
            class named after it.
        alphabet: "auto", "dna", "rna", "protein", "text", the symbols themselves ("ACGTN" or
            "up,down"), or a model's `Alphabet`.
        missing: further spellings of a missing symbol.
        format: "auto", "fasta", "fastq", "characters", "tokens", "series" or "table".
        header: whether a table's first row is a header; by default that is detected.
        sequence_column: a header name or a number from 1, as are `label_column` (which may also be
            "none") and `id_column`.
        strict_labels: whether a label column that is unclear or has gaps is an error.

    Raises:
        InputError: naming the file, the line, the cause and the remedy.
    """
    if format not in FORMATS:
        raise InputError(f"--format {quoted(format)}: give one of {', '.join(FORMATS)}.")
    if not sources:
        raise InputError("No file was given.")
    roles = {"sequence": sequence_column, "label": label_column, "id": id_column}
    columns = {role: str(column) for role, column in roles.items() if column is not None}
    missing = [canonical(spelling) for spelling in missing]
    known = alphabet.symbols if isinstance(alphabet, Alphabet) else listed_symbols(alphabet)
    labelled = [split_label(source) for source in sources]
    files = []
    for label, path in labelled:
        files.append(
            _read_file(path, format, columns, header, known, strict_labels and label is None)
        )
        require_within_limit(path, sum(records.codes.size for records in files))

    if isinstance(alphabet, Alphabet):
        fold = str if alphabet.kind == "text" else str.upper
        alphabet = replace(alphabet, missing=(*alphabet.missing, *map(fold, missing)))
        remedy = "Correct it, sum it out with --missing, or fit with an --alphabet that has it."
    else:
        alphabet = choose_alphabet(files, alphabet, missing)
        remedy = "Correct it, sum it out with --missing, or choose another --alphabet."

    sequences, ids, places, notes, unknown = [], [], [], [], 0
    for records in files:
        symbols = encode_records(alphabet, records, remedy)
        unknown += int((symbols == MISSING).sum())
        stops = np.cumsum(records.lengths).tolist()
        spans = list(zip([0, *stops], stops, strict=False))
        sequences += [symbols[start:stop] for start, stop in spans]
        places += records.locate(np.array([start for start, _ in spans]))
        names = records.ids or [""] * len(spans)
        ids += [name or str(number) for number, name in enumerate(names, 1)]
        notes += records.notes
    notes.append(f"Alphabet: {alphabet.describe()}.")
    if unknown:
        notes.append(f"{unknown:,} symbols count as missing ({' '.join(alphabet.missing)}).")
    labels = _labels(files, [label for label, _ in labelled])
    for group in lookalikes(labels or []):
        notes.append(f"Warning: the labels {group} count as different classes.")
    return SequenceData(sequences, alphabet, ids, labels, places, tuple(notes))
