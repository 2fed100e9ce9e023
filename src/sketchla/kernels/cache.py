"""Compiled kernels on disk. Whatever is wrong with the cache costs a compilation, and no more.

Numba's own index misses edits to the files that a kernel calls into, trusts what it reads, and
lets two processes give one file name to different kernels. Here each kernel has a file of its
own, under a checksum that also covers its signature and all source files of this package.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

_SOURCES = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode())
for _source in sorted(Path(__file__).parent.rglob("*.py")):
    _SOURCES.update(_source.read_bytes())


class _Files:
    """Stands in for Numba's index and data files."""

    def __init__(self, folder: str, stem: str) -> None:
        self.folder, self.stem = Path(folder), stem

    def _path(self, key: Any) -> Path:
        # The key's signature and processor name the file, so new code overwrites the old.
        variant = hashlib.sha256(f"{key[:2]} {sys.implementation.cache_tag}".encode())
        return self.folder / f"{self.stem}.{variant.hexdigest()[:16]}.nbc"

    def _checksum(self, key: Any, code: bytes) -> bytes:
        checksum = _SOURCES.copy()
        checksum.update(repr(key).encode() + code)
        return checksum.digest()

    def load(self, key: Any) -> Any:
        content, size = self._path(key).read_bytes(), _SOURCES.digest_size
        is_intact = content[:size] == self._checksum(key, content[size:])
        return pickle.loads(content[size:]) if is_intact else None

    def save(self, key: Any, kernel: Any) -> None:
        code, draft = serialize.dumps(kernel), self.folder / f"{uuid.uuid4().hex[:16]}.tmp"
        try:
            draft.write_bytes(self._checksum(key, code) + code)
            os.replace(draft, self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's choice of folder and its form of compiled code, in files that are safe to trust."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stem = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._cache_file = _Files(self.cache_path, stem)

    def load_overload(self, *arguments: Any) -> Any:
        with contextlib.suppress(Exception):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*arguments)
