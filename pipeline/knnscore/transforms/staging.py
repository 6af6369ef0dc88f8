"""Packs the running knnscore as a wheel, for workers whose image does not have it."""

import base64
import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

import knnscore_kernels
from knnscore.version import VERSION

# Workers unpickle what the driver pickled, so they get the driver's versions of these.
_PINNED = ("numpy", "pyarrow", "pydantic")
_INFO = f"knnscore-{VERSION}.dist-info"


def write_wheel(folder: Path, *, with_s3: bool) -> Path:
    """Works from a checkout and from an installed wheel alike, since it packs the loaded files."""
    packages = (Path(__file__).parents[1], Path(knnscore_kernels.__file__).parent)
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for package in packages
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    files[f"{_INFO}/METADATA"] = _metadata(with_s3).encode()
    files[f"{_INFO}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{_INFO}/RECORD"] = "".join([*record, f"{_INFO}/RECORD,,\n"]).encode()
    wheel = folder / f"knnscore-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _metadata(with_s3: bool) -> str:
    declared = [line for line in metadata.requires("knnscore") or () if "extra ==" not in line]
    pinned = (*_PINNED, "boto3") if with_s3 else _PINNED
    requirements = [*declared, *(f"{name}=={metadata.version(name)}" for name in pinned)]
    lines = ["Metadata-Version: 2.1", "Name: knnscore", f"Version: {VERSION}"]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requirements), ""])


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
