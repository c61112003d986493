"""Reports an exception in the user's code as one line."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxrl.settings.errors import UserError

_LIBRARY_PATHS = "-packages", "importlib", "contextlib", "pkgutil", "functools"


@contextmanager
def wrap_user_errors(source: str) -> Iterator[None]:
    """Converts an exception in the user's code to a `UserError` with its file and line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        package_directory = Path(__file__).parent.parent
        locations = [
            f" at line {frame.lineno} of {frame.filename}"
            for frame in traceback.extract_tb(error.__traceback__)
            if not Path(frame.filename).is_relative_to(package_directory)
            and not any(x in frame.filename for x in _LIBRARY_PATHS)
        ]
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UserError(f"{source} failed{''.join(locations[-1:])}. {cause}") from error
