"""Reads a pipe, keeping the bytes that peeking and fingerprinting need, because a pipe cannot be reread."""

import io
from typing import TYPE_CHECKING

from streamscore._io.splits import SAMPLE_BYTES

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class PipeState:
    """The state that the readers of one pipe share: its first bytes, and the bytes to replay."""

    head = b""  # the first `SAMPLE_BYTES` bytes
    pipe: io.FileIO | None = None
    is_peeking = False  # while true, bytes that are read are kept for replay

    def __init__(self) -> None:
        self.peeked_bytes = bytearray()


class PipeReader(io.RawIOBase):
    """Replays the peeked bytes, then reads from the pipe and updates its `PipeState`."""

    def __init__(self, pipe: io.FileIO, pipe_state: PipeState) -> None:
        self._pipe, self._pipe_state = pipe, pipe_state
        self._is_peeking, self._replay_buffer = pipe_state.is_peeking, io.BytesIO(pipe_state.peeked_bytes)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int | None:
        if replayed_count := self._replay_buffer.readinto(buffer):
            return replayed_count
        count = self._pipe.readinto(buffer)
        if count and self._is_peeking:
            self._pipe_state.peeked_bytes += memoryview(buffer)[:count]
        if count:
            self._pipe_state.head += memoryview(buffer)[: min(count, SAMPLE_BYTES - len(self._pipe_state.head))]
        return count

    def close(self) -> None:
        if not self._is_peeking:
            self._pipe.close()
        super().close()
