"""A cursor over the tokens of either syntax. Its errors never quote the text, which may be a secret."""

import re

from volgrow.core.errors import BadInput
from volgrow.spec.tree import Document

_HINTS = {
    "'": "strings take double quotes",
    ";": "separate items with a newline or a comma",
    "(": "volume files have no functions",
    "$": "volume files have no variables; was a template left unfilled?",
    "/": "a comment starts with #, // or /*, and /* needs its */",
    "`": "remove the Markdown backticks",
    "\x1b": "this is a terminal's colour code; save the file without colours",
    "\x00": "this is not a text file",
    "\xa0": "this is a no-break space; replace it with a plain one",
    **dict.fromkeys("\u2018\u2019\u201c\u201d\u201e", 'this is a curly quote; replace it with a plain "'),
    **dict.fromkeys("\u200b\u2060\ufeff", "this is an invisible character; delete it"),
}


class Tokens:
    """`pattern` matches everywhere, and names its last group for the kind of token. A "mark" is its own kind."""

    def __init__(self, document: Document, pattern: re.Pattern[str]) -> None:
        self.document = document
        self._pattern = pattern
        self.kind = self.text = ""
        self.offset = self.end = 0
        self.advance()

    def advance(self) -> None:
        found = self._pattern.match(self.document.text, self.end)
        assert found and found.lastgroup
        group = found.lastgroup
        self.offset, self.end = found.span(group)
        self.text = found[group]
        self.kind = self.text if group == "mark" else group

    def skip_to(self, offset: int) -> None:
        self.end = offset
        self.advance()

    def accept(self, kind: str) -> bool:
        if self.kind != kind:
            return False
        self.advance()
        return True

    def unexpected(self, wanted: str) -> BadInput:
        if self.kind == "end":
            return self.document.error(self.offset, f"expected {wanted}, but the file ends here")
        hint = _HINTS.get(self.text)
        return self.document.error(self.offset, f"expected {wanted}: {hint}" if hint else f"expected {wanted}")

    def closes(self, mark: str, opened_at: int) -> bool:
        """Take the closing bracket, if it is next."""
        if self.kind == "end":
            raise self.document.error(opened_at, f"the file ends without the {mark} that closes this")
        return self.accept(mark)
