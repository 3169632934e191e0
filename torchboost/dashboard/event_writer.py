"""Writes a TensorBoard event file, which is a sequence of serialized events in the TFRecord format.

`SummaryWriter` computes each record's checksum in pure Python, which takes several times as long as a small round.
"""

import os
import struct
import time
import warnings
from functools import lru_cache
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog


class EventWriter:
    """Writes a new file in `directory`, which supersedes the events of earlier files there from `first_step` on."""

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.file = (directory / f"events.out.tfevents.{time.time_ns()}.{os.getpid()}").open("xb", buffering=0)
        self.unwritten = bytearray()
        self.add_event(Event(wall_time=time.time(), file_version="brain.Event:2"))
        self.add_event(Event(wall_time=time.time(), step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add_event(self, event: Event) -> None:
        data = event.SerializeToString()
        self.unwritten += encode_header(len(data)) + data + compute_checksum(data)

    def flush(self) -> None:
        """Writes the buffered events. After an error it keeps the rest, since a truncated record would end the file."""
        try:
            while self.unwritten:
                written_count = self.file.write(self.unwritten)
                del self.unwritten[:written_count]
        except OSError as error:
            warnings.warn(f"Cannot write the dashboard ({error.strerror}); the write will be retried.", stacklevel=1)

    def close(self) -> None:
        with self.file:
            self.flush()


@lru_cache
def encode_header(data_size: int) -> bytes:
    length = struct.pack("<Q", data_size)
    return length + compute_checksum(length)


def compute_checksum(data: bytes) -> bytes:
    """Returns the masked CRC-32C of the TFRecord format."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
