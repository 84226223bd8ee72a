"""A config file that holds API keys made by `thawline key create`."""

from pathlib import Path

from harness.server import run_cli


def create_key(config: Path, name: str, *allow: str, role: str = "reader") -> str:
    """Add a key to the file, and return it as `id:secret`."""
    grants = [argument for grant in allow for argument in ("--allow", grant)]
    result = run_cli("key", "create", name, "--role", role, *grants, "--config", config)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
