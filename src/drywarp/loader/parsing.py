"""One error for a binary that cannot be parsed. Importing pyelftools makes this slow to load."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError

from drywarp.loader.tools import Damaged

_PARSE_ERRORS = (
    *(ELFError, DWARFError, ConstructError, struct.error),
    *(AssertionError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
    *(NotImplementedError, RecursionError, StopIteration),
)


@contextmanager
def parsing_binary() -> Iterator[None]:
    """Turns any exception that parsing corrupt bytes can raise into `Damaged`."""
    try:
        yield
    except _PARSE_ERRORS as error:
        raise Damaged("its tables cannot be read") from error
