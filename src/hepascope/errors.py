"""Errors that a user can act on. Each message names the file or value, the cause and the fix."""


class InputError(ValueError):
    """What the user gave cannot be used. The command line prints the message and exits with status 2."""


class NoOutcomeError(InputError):
    """A clinical table has no column that is known to hold the outcome."""


class SlideError(InputError):
    """One slide could not be read. It is listed as `failed` and the other slides go on."""


class PixelSizeError(SlideError):
    """A slide states no plausible pixel size, and none was given."""


class UnsuitableSlideError(SlideError):
    """A readable slide that must not be scored, such as one without tissue or H&E. It is listed as `skipped`."""
