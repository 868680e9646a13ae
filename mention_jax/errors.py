"""The exceptions that report invalid input to users."""


class MentionError(ValueError):
    """Invalid input, with a one-line message that names the cause."""


class FileError(MentionError):
    """A `MentionError` whose message already names the file."""
