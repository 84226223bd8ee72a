"""The README's walk-through works as written."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from harness.environment import REPOSITORY
from harness.job import Job
from harness.kafka import Kafka
from harness.server import Server
from harness.waiting import wait_until

EXAMPLES = REPOSITORY / "config/examples"


def test_the_orders_job_counts_every_generated_order(
    server: Server, kafka: Kafka, tmp_path: Path
) -> None:
    def generate(*arguments: str) -> None:
        places = ["--broker", kafka.address, "--directory", str(tmp_path)]
        subprocess.run([sys.executable, EXAMPLES / "orders.py", *places, *arguments], check=True)

    generate("history", "--orders", "2000")
    text = (EXAMPLES / "orders.sql").read_text()
    text = text.replace("127.0.0.1:9092", kafka.address)
    server.client.submit("shop", text.replace("/tmp/thawline-example", str(tmp_path))).json(201)
    job = Job(server, "shop")
    job.wait_for_state("live")
    assert job.table("orders")["history_rows"] == 1800

    generate("live", "--orders", "50", "--per-second", "1000")
    wait_until(lambda: sum(row["orders"] for row in job.rows_now("spend")) == 2050, "every order")
    assert all(Decimal(row["total"]) > 0 for row in job.rows_now("spend"))
