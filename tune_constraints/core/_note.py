"""A remark on a result, with the command that acts on it."""

from typing import Self


class Note(str):
    """What a reader should know. As a string it is the text, then any command on a new line.

    Attributes:
        text: The remark.
        command: The shell command that the remark advises, if any.
    """

    text: str
    command: str | None

    def __new__(cls, text: str, command: str | None = None) -> Self:
        note = super().__new__(cls, text if command is None else f"{text}\n{command}")
        note.text, note.command = text, command
        return note

    def after(self, sentence: str) -> "Note":
        """This note, with `sentence` before its text."""
        return Note(f"{sentence} {self.text}", self.command)
