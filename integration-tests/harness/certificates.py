"""A certificate authority that lasts for one test run."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.environment import LOOPBACK


@dataclass(frozen=True)
class Identity:
    """Two PEM files."""

    certificate: Path
    key: Path


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._own = self._create("authority", "-nodes")
        self.certificate = self._own.certificate

    def issue(self, name: str, address: str = LOOPBACK, password: str | None = None) -> Identity:
        """An identity for a client, or for a server at `address`."""
        return self._create(
            name,
            *(("-passout", f"pass:{password}") if password else ("-nodes",)),
            *("-CA", self._own.certificate, "-CAkey", self._own.key),
            *("-addext", f"subjectAltName=IP:{address}", "-addext", "basicConstraints=CA:FALSE"),
        )

    def _create(self, name: str, *options: str | Path) -> Identity:
        made = Identity(self._directory / f"{name}.pem", self._directory / f"{name}.key")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 1"
        files: list[str | Path] = ["-out", made.certificate, "-keyout", made.key]
        subprocess.run(
            [*command.split(), "-subj", f"/CN={name}", *files, *options],
            capture_output=True,
            check=True,
        )
        return made
