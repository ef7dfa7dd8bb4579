"""Numbers as spreadsheets and other programs write them."""

import re

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_MISSING = {"nan", "-nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf", "+inf", "?", "-"}
_SYMBOLS = str.maketrans({"\N{MINUS SIGN}": "-", "°": ""})
_FORTRAN = re.compile(r"(?<=\d)[dD](?=[+-]\d+$)")


def is_plain_number(cell: str) -> bool:
    return _PLAIN.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether a cell stands where a number should be."""
    return cell.casefold() in _MISSING


def _respelled(cell: str, decimal_comma: bool) -> str:
    text = _FORTRAN.sub("e", cell.translate(_SYMBOLS))
    if decimal_comma and "," in text:
        text = re.sub(r"[. ](?=\d{3})(?=.*,)", "", text).replace(",", ".")
    elif _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    return text if is_plain_number(text) else cell


def is_number(cell: str) -> bool:
    return any(is_plain_number(_respelled(cell, comma)) for comma in (False, True))


def plain_numerals(cells: list[str], delimiter: str | None) -> list[str]:
    """A column with decimal points and no grouping. What is unclear, such as 1,234 alone, stays."""
    commas = [cell.translate(_SYMBOLS) for cell in cells if "," in cell]
    points = any("." in cell and cell.rfind(".") > cell.rfind(",") for cell in cells)
    decimal = not points and (delimiter == ";" or not all(map(_GROUPED.fullmatch, commas)))
    if commas and not (decimal or points):
        return cells
    return [cell if is_plain_number(cell) else _respelled(cell, decimal) for cell in cells]
