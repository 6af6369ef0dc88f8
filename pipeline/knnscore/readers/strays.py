"""Tells data files from what tools and people leave beside them."""

import re
from collections.abc import Container, Iterator, Mapping

import pyarrow as pa

from knnscore import storage
from knnscore.readers.formats import codec_of
from knnscore.storage import FileStamp

_COMPARED_BYTES = 1 << 20

_ROUTINE = re.compile(
    r"""
    _SUCCESS | _(common_|spark_)?metadata | _(started|committed)_.* | .*\.crc | .*_\$folder\$
    | \._.* | \.DS_Store | __MACOSX | thumbs\.db | desktop\.ini | lost\+found
    | \.git.* | \.keep
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_STRAY = re.compile(
    r"""
    # Hidden, but for a partition folder, or a folder that an object's key spells as dots.
    _[^=]* | \.(?!\.?$).*
    # Editors and backups.
    | ~.* | .*~ | \#.*\# | backups?
    | .*\.(bak|bkp?|backup|old|orig|save|rej|sw[op]|lock)([-_.]?\d[-\d_.t]*)?
    # Unfinished copies and downloads. Dask names finished parts 0.part, 1.part and so on.
    | (?!\d+\.part$).*\.(te?mp|part|partial|filepart|(cr|op)?download|incomplete|in-?progress)
    | .*\.(aria2|!qb|_copying_|gstmp) | .*\.(csv|parquet)\.te?mp.+
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# Notes, checksums, scripts and pictures.
_COMPANION = re.compile(
    r"""
    (read_?me|licen[cs]e|copying|notice|changelog|notes?|citation)(\.(txt|html?))?
    | .*\.(md|rst|pdf|docx?|names|png|jpe?g|svg|py|ipynb|r|sh|sql|toml|ya?ml|ini|cfg)
    | .*\.(md5|sha\d+|sig) | (md5|sha\d+)sums(\.txt)? | .*:zone\.identifier
    | (.*[-_.])?(schema|metadata|manifest|datapackage)\.json | manifest
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# Without one of these marks, a name is that of the file that it was copied from.
_BACKUP_MARK = re.compile(
    r"""
    ^(copy|backup)\ of\ | \ \([^()]*(conflicted\ copy|copy)[^()]*\)(?=\.) | \.old(?=\.)
    | (\ -\ |[-_.\ ])(copy|kopie|copie|copia|backup|bak|orig)(\ \(?\d+\)?)?(?=\.)
    | \.sync-conflict-[-\w]+(?=\.)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# These may mark a second download or a compressed copy, but also the next file of a series.
_TWIN_MARK = re.compile(r" ?\(\d+\)(?=\.)|( \d+|[-_]old)(?=\.)|\.(\d+|gz|gzip|bz2|zst|zstd)$")


def is_routine(name: str) -> bool:
    """Whether a name is a marker that nobody would take for data."""
    return bool(_ROUTINE.fullmatch(name))


def is_stray(name: str) -> bool:
    """Whether a name alone shows that a file is no finished data."""
    return is_routine(name) or bool(_STRAY.fullmatch(name) or _COMPANION.fullmatch(name))


def is_stray_folder(name: str, beside: Container[str]) -> bool:
    """A partition can have any value, so its folder is a backup only beside its original."""
    if "=" in name[1:] and name[0] != "." and name.rpartition(".")[0] not in beside:
        return False
    return is_routine(name) or bool(_STRAY.fullmatch(name))


def is_copy(name: str, files: Mapping[str, FileStamp]) -> bool:
    """Whether one of a folder's files is a backup, or an exact copy, of another."""
    original = _BACKUP_MARK.sub("", name)
    if original != name and original in files:
        return True
    original = _TWIN_MARK.sub("", name, count=1)
    if original == name or original not in files:
        return False
    try:
        pairs = zip(_chunks(files[name]), _chunks(files[original]), strict=False)
        return all(one == other for one, other in pairs)
    except storage.StoreError:
        raise
    except (OSError, pa.ArrowInvalid):
        # Reading it will say what is wrong with it.
        return False


def _chunks(file: FileStamp) -> Iterator[bytes]:
    """A file's content, decompressed. The last chunk is empty."""
    with storage.at(file.path).open(file, storage.in_order(0, file.size)) as stored:
        codec = codec_of(file.path)
        stream = pa.CompressedInputStream(stored, codec) if codec else stored
        yield from iter(lambda: stream.read(_COMPARED_BYTES), b"")
        yield b""
