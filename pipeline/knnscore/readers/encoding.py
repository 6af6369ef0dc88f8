"""The encoding that a job names for some text files, and the errors for a wrong one."""

import codecs
from dataclasses import dataclass

from knnscore.errors import quoted


@dataclass(frozen=True)
class Encoding:
    """`flag` is the option that sets it for these files alone.

    `is_certain` if that option named it for a single file, which is then taken at its word.
    """

    name: str = "utf-8"
    flag: str = "--encoding"
    is_certain: bool = False

    @property
    def codec(self) -> str:
        return codecs.lookup(self.name).name.removesuffix("-sig")

    @property
    def may_garble(self) -> bool:
        return self.codec != "utf-8" and not self.is_certain

    def bad_byte(self, error: UnicodeDecodeError) -> str:
        is_wide = error.object.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return (
            f"the byte 0x{error.object[error.start]:02x} is not UTF-8.\nName the file's encoding "
            f"with {self.flag}, such as {'utf-16' if is_wide else 'cp1252'}."
        )

    def garbling(self, transcoded: bytes) -> str | None:
        """The complaint, if text that was read in this encoding had been stored as UTF-8.

        Text in another encoding is almost never valid UTF-8 as well, unless it is all ASCII.
        """
        stored = transcoded.decode(errors="ignore").encode(self.codec, errors="ignore")
        try:
            text = codecs.getincrementaldecoder("utf-8")().decode(stored)
        except UnicodeDecodeError:
            return None
        is_wide = self.codec.startswith(("utf-16", "utf-32"))
        if "\0" in text or (text.isascii() and not is_wide):
            return None
        line = next((line for line in text.splitlines() if not line.isascii()), text)
        return (
            f"is UTF-8 text, which {self.codec} would garble: {quoted(line, 40)}.\n"
            f"Add {self.flag} utf-8. That option covers all the files of its table, so if some "
            f"of them are {self.codec}, convert those to UTF-8."
        )
