# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Builds a structural index, the offsets of delimiters and line terminators, without data-dependent branches."""

import cython
from cython import Py_ssize_t, char, p_char, p_int, uchar, ulonglong
from cython.cimports.libc.limits import INT_MAX
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcpy, memset

# For each 8-bit mask: the number of set bits, and their positions.
BIT_COUNTS = cython.declare(uchar[256])
BIT_POSITIONS = cython.declare(cython.int[2048])
_mask = cython.declare(Py_ssize_t)
for _mask in range(256):
    for _bit in range(8):
        BIT_POSITIONS[8 * _mask + BIT_COUNTS[_mask]] = _bit
        BIT_COUNTS[_mask] += _mask >> _bit & 1


@cython.final
@cython.cclass
class StructuralIndex:
    """The offsets of the structural characters in a buffer. If the delimiter is a space, tabs are included."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = ord(delimiter or "\n")
        self.secondary_delimiter = b"\t" if delimiter == " " else b"\n"

    def __dealloc__(self) -> None:
        free(self.offsets)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def build(self, text: p_char, start: Py_ssize_t, stop: Py_ssize_t) -> cython.int:
        """Fill `offsets` with the structural offsets in [start, stop), then the sentinels `stop` and INT_MAX."""
        flags = cython.declare(uchar[1024])
        if stop - start + 16 > self.capacity:
            resized = cython.cast(p_int, realloc(self.offsets, (stop - start + 16) * cython.sizeof(cython.int)))
            if not resized:
                with cython.gil:
                    raise MemoryError
            self.offsets, self.capacity = resized, stop - start + 16
        out, delimiter, secondary_delimiter = self.offsets, self.delimiter, self.secondary_delimiter
        while start < stop:
            size: Py_ssize_t = min(stop - start, 1024)
            for i in range(size):
                byte: char = text[start + i]
                flags[i] = (byte == delimiter) | (byte == secondary_delimiter) | (byte == b"\n") | (byte == b"\r")
            memset(flags + size, 0, -size & 7)
            for i in range((size + 7) // 8):
                out = write_offsets(flags + 8 * i, start + 8 * i, out)
            start += size
        out[0], out[1] = stop, INT_MAX
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def write_offsets(flags: cython.p_uchar, base_offset: cython.int, out: p_int) -> p_int:
    """Write eight offsets to `out`, and return a pointer past the last valid one.

    The multiplication packs the eight `flags` bytes into an 8-bit mask.
    """
    packed_flags: ulonglong = 0
    offsets = cython.declare(cython.int[8])
    memcpy(cython.address(packed_flags), flags, 8)
    mask: ulonglong = packed_flags * cython.cast(ulonglong, 0x0102040810204080) >> 56
    i: Py_ssize_t
    for i in range(8):
        offsets[i] = base_offset + BIT_POSITIONS[8 * mask + i]
    memcpy(out, offsets, cython.sizeof(offsets))
    return out + BIT_COUNTS[mask]
