"""What the readers of binaries share. It is slow to import, since it imports pyelftools."""

import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError

from drywarp.loader.tools import Damaged

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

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
