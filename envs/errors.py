"""The one exception for a mistake of the caller's. It lives in the lowest folder, so that all others can raise it."""


class BadInput(ValueError):
    """A setting, file or argument cannot be used. The command line prints it and exits with 2."""
