"""Writes a safetensors file in the background, whole or not at all, and reads it back checked.

safetensors' own writer goes through the page cache, which for a full fine-tune takes seconds of
the cores that train. Here training stops only for a copy in memory, and the disk reads that copy.
"""

import errno
import fcntl
import json
import mmap
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

import psutil
import safetensors.torch
import structlog
import torch
import xxhash

log = structlog.get_logger()

_BLOCK_BYTES, _MOST_BUFFER_BYTES = 2**24, 2**31
# The last tensor is the hash of every byte before it.
_CHECKSUM, _CHECKSUM_BYTES = "checksum", 8
_TYPES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16", torch.uint8: "U8"}


class TensorWriter:
    """Replaces the file at `path`. A write that fails is logged, and leaves the file as it was."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Training waits for the disk to take whatever is beyond this.
        self.buffer_bytes = min(_MOST_BUFFER_BYTES, psutil.virtual_memory().available // 4)
        self._blocks: deque[tuple[mmap.mmap, Future[None]]] = deque()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._committing: list[Future[None]] = []

    def write(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Begin to write the tensors. They may change as soon as this returns."""
        wait(self._committing)
        # The widest first, since each must lie at a multiple of its width.
        tensors = dict(sorted(tensors.items(), key=lambda item: -item[1].itemsize))
        header = _header(tensors)
        size = len(header) + sum(tensor.nbytes for tensor in tensors.values())
        try:
            # As much again is left free, for the job's result and for the store.
            if shutil.disk_usage(self._path.parent).free < 2 * size:
                raise OSError("the disk is nearly full")
            draft = _Draft(self._path, size)
        except OSError as error:
            log.warning("checkpoint_failed", cause=str(error))
            return
        try:
            self._copy(_pieces(header, tensors), draft)
        finally:
            self._committing = [self._thread.submit(copy_context().run, draft.commit)]

    def close(self) -> None:
        """Wait for the write under way, and free the buffer."""
        self._thread.shutdown()
        self._blocks.clear()

    def _copy(self, pieces: Iterator[memoryview], draft: "_Draft") -> None:
        block, filled = self._free_block(), 0
        for piece in pieces:
            rest = piece
            while rest:
                if filled == _BLOCK_BYTES:
                    self._blocks.append((block, self._thread.submit(draft.add, block, filled)))
                    block, filled = self._free_block(), 0
                part, rest = rest[: _BLOCK_BYTES - filled], rest[_BLOCK_BYTES - filled :]
                block[filled : filled + len(part)] = part
                filled += len(part)
        self._blocks.append((block, self._thread.submit(draft.add, block, filled)))

    def _free_block(self) -> mmap.mmap:
        full = len(self._blocks) * _BLOCK_BYTES >= self.buffer_bytes
        if self._blocks and (full or self._blocks[0][1].done()):
            block, writing = self._blocks.popleft()
            writing.result()
            return block
        return mmap.mmap(-1, _BLOCK_BYTES, flags=mmap.MAP_PRIVATE)


class _Draft:
    """A file of `size` bytes and their checksum. Each has its own name, so writers never mix."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size, self._written = path, size, 0
        self._hash = xxhash.xxh3_64()
        self._error: OSError | None = None
        self._file, self._name = tempfile.mkstemp(dir=path.parent, prefix=".")
        self._flags = fcntl.fcntl(self._file, fcntl.F_GETFL)
        # Not every system has it.
        with suppress(OSError):
            fcntl.fcntl(self._file, fcntl.F_SETFL, self._flags | getattr(os, "O_DIRECT", 0))

    def add(self, block: mmap.mmap, length: int) -> None:
        if self._error is None:
            self._hash.update(data := memoryview(block)[:length])
            try:
                self._append(data)
            except OSError as error:
                self._error = error

    def commit(self) -> None:
        try:
            if self._error or self._written != self._size:
                raise self._error or OSError("it was cut short")
            self._append(memoryview(self._hash.digest()))
            os.fsync(self._file)
            Path(self._name).replace(self._path)
        except OSError as error:
            log.warning("checkpoint_failed", cause=str(error))
            Path(self._name).unlink(missing_ok=True)
        finally:
            os.close(self._file)

    def _append(self, data: memoryview) -> None:
        while data:
            try:
                count = os.write(self._file, data)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                # Only whole pages can bypass the cache, and on some file systems none.
                fcntl.fcntl(self._file, fcntl.F_SETFL, self._flags)
                count = os.write(self._file, data)
            self._written += count
            data = data[count:]


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """What a `TensorWriter` wrote. Raises ValueError if the file is damaged."""
    with path.open("rb") as file:
        whole, left = xxhash.xxh3_64(), os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        while left > 0 and (part := file.read(min(left, _BLOCK_BYTES))):
            whole.update(part)
            left -= len(part)
        if file.read() != whole.digest():
            raise ValueError("it does not match its checksum")
    try:
        tensors = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from None
    # Copied, so that they keep no file open, and lie in memory as torch would have laid them.
    return {name: tensor.clone() for name, tensor in tensors.items() if name != _CHECKSUM}


def _header(tensors: Mapping[str, torch.Tensor]) -> bytes:
    entries, end = {}, 0
    checksum = torch.empty(_CHECKSUM_BYTES, dtype=torch.uint8)
    for name, tensor in {**tensors, _CHECKSUM: checksum}.items():
        place = [end, end := end + tensor.nbytes]
        entries[name] = {
            "dtype": _TYPES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": place,
        }
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _pieces(header: bytes, tensors: Mapping[str, torch.Tensor]) -> Iterator[memoryview]:
    yield memoryview(header)
    for tensor in tensors.values():
        yield tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data
