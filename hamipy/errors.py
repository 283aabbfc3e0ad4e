"""Errors that are the user's to read: one line, with the cause and the mend."""


class HamipyError(Exception):
    """The base of every error that hamipy raises on purpose."""

    exit_code = 2
