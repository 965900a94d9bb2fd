"""Fetch a wheel for the files inside it. It is never installed or imported here."""

import hashlib
import io
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tokenbook.core.errors import DownloadError
from tokenbook.core.storage import cache_folder, write_bytes

_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Wheel:
    """One exact release of a package. `target` is pip's options for another platform's wheel."""

    name: str
    version: str
    sha256: str
    target: tuple[str, ...] = ()

    @property
    def _path(self) -> Path:
        return cache_folder() / "wheels" / f"{self.name}-{self.version}.zip"

    def cached(self) -> bytes | None:
        """The archive, if the cache has a copy with the right SHA-256."""
        data = self._path.read_bytes() if self._path.is_file() else b""
        return data if hashlib.sha256(data).hexdigest() == self.sha256 else None

    def open(self) -> zipfile.ZipFile:
        """The archive, to take files from."""
        return zipfile.ZipFile(io.BytesIO(self.read()))

    def read(self) -> bytes:
        """The archive's bytes, which are fetched on first need."""
        if (data := self.cached()) is None:
            data = self._download()
            if hashlib.sha256(data).hexdigest() != self.sha256:
                raise DownloadError(
                    f"The download of {self.name} {self.version} has the wrong SHA-256, so it was "
                    "not used. Try again, or check pip's mirror."
                )
            write_bytes(self._path, data)
        return data

    def _download(self) -> bytes:
        """Ask pip, which knows the user's mirror, proxy and certificates."""
        command = [sys.executable, "-m", "pip", "download", f"{self.name}=={self.version}"]
        command += ["--no-deps", "--only-binary", ":all:", "--ignore-requires-python"]
        command += ["--retries", "1", "--no-input", "--disable-pip-version-check"]
        with tempfile.TemporaryDirectory() as folder:
            try:
                command += ["--dest", folder, *self.target]
                subprocess.run(command, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
            except subprocess.SubprocessError as error:
                raise DownloadError(
                    f"This needs data from the package {self.name} {self.version}, which pip "
                    "could not download. Check the network or pip's mirror."
                ) from error
            return next(Path(folder).glob("*.whl")).read_bytes()
