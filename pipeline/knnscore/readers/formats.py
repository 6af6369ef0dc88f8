"""Tells a file's format from its first bytes, whatever its name says."""

import re
from functools import cache

from knnscore.errors import JobError

# Enough to reach the signature of a tar archive.
START_BYTES = 512

_CODEC_SUFFIXES = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd"}
_CODEC_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bz2": re.compile(rb"BZh[1-9]1AY&SY"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}
# A page header follows the signature, which tells it from a column named PAR1.
PARQUET_START = b"PAR1\x15"

_ZIP = rb"PK\x03\x04.{26}"
_TEXT = rb"(\xef\xbb\xbf)?\s*"
# The first that matches wins. None matches a header such as `[id],[x]` or `<DATE>,<OPEN>`.
_UNREAD_FORMATS = {
    "an Excel workbook (xlsx) or other Office file": _ZIP + rb"(\[Content_T|_rels/|docProps/|xl/)",
    "an OpenDocument file (ods)": _ZIP + rb"mimetype.*opendocument",
    "a NumPy archive (npz)": _ZIP + rb"\w+\.npy",
    "a zip archive": rb"PK(\x03\x04|\x05\x06|\x07\x08)",
    "an Excel workbook (xls) or other old Office file": rb"\xd0\xcf\x11\xe0",
    "a tar archive": rb".{257}ustar(\x00|  \x00)",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with lzma": rb"\x5d\x00\x00.\x00\xff",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "compressed with Snappy": rb"\xff\x06\x00\x00sNaPpY",
    "Parquet inside a compressed file": PARQUET_START,
    "an Arrow IPC (Feather) file": rb"ARROW1\x00|FEA1.*\x00|\xff\xff\xff\xff",
    "an ORC file": rb"ORC.*\x00",
    "an Avro file": rb"Obj\x01",
    "a SQLite database": rb"SQLite format 3\x00",
    "a DuckDB database": rb".{8}DUCK.\x00",
    "an Access database": rb"\x00\x01\x00\x00Standard ",
    "an HDF5 file": rb"\x89HDF",
    "a NetCDF file": rb"CDF[\x01\x02\x05]\x00",
    "a NumPy array (npy)": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an R data file": rb"RD[AX][23]\n|X\n\x00\x00\x00",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an SPSS file": rb"\$FL[23]@",
    "a Stata file": rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00",
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "encrypted with PGP": rb"-----BEGIN PGP MESSAGE",
    "a Git LFS pointer, not the file that it stands for": rb"version https://git-lfs",
    "an ARFF file": _TEXT + rb"(%[^\n]*\n\s*)*(?i:@relation)\s",
    "an HTML page": _TEXT + rb"(?i:<!doctype html|<html[\s>]|<table( |>[ \r\n]*<))",
    "an XML document": _TEXT + rb"(<\?xml|<!--|<!DOCTYPE|<\w[^<>]*>([\r\n]\s*)?<\w)",
    "JSON Lines": _TEXT + rb'\{\s*"[^\n]*\}\r?\n\{',
    "JSON": _TEXT + rb'((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[\s*[-\d"[]|\[\s*"|(\[\]|\{\})\s*$)',
}


def codec_of(path: str, start: bytes = b"") -> str | None:
    """Arrow's name for the compression of a file that has this name and starts so."""
    for codec, signature in _CODEC_SIGNATURES.items():
        if signature.match(start):
            return codec
    return _CODEC_SUFFIXES.get(path.rpartition(".")[2].lower())


def refuse_unread_format(path: str, start: bytes) -> None:
    """Raises JobError if the file starts as a known format that is not read."""
    for name, signature in _signatures().items():
        if signature.match(start, 0, START_BYTES):
            raise JobError(
                f"{path} is {name}, which knnscore does not read.\n"
                "Give its table as Parquet, or as CSV that is plain or compressed with gzip, "
                "bzip2 or zstd."
            )


@cache
def _signatures() -> dict[str, re.Pattern[bytes]]:
    return {name: re.compile(start, re.DOTALL) for name, start in _UNREAD_FORMATS.items()}
