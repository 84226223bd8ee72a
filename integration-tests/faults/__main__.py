"""Deal faults to two replicas, three brokers and an S3 server, and check every answer meanwhile.

Prints the counts as JSON. The first wrong answer ends the run, and its logs are kept.
"""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from faults.run import run
from harness.environment import BINARY


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=500, metavar="N", help="default: 500")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    arguments = parser.parse_args()
    if not BINARY.is_file():
        parser.error(f"{BINARY} does not exist; build it, or set THAWLINE_BIN")
    # Being terminated, like Ctrl-C, must stop the brokers and the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="thawline-faults-"))
    print(f"Logs are in {directory}", file=sys.stderr)
    print(json.dumps(run(directory, arguments.faults, arguments.seed), indent=2))
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
