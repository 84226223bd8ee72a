#!/usr/bin/env python3
"""Generates the orders that orders.sql reads.

    scripts/stack start
    "$(scripts/python-env)/bin/python" config/examples/orders.py history
    "$(scripts/python-env)/bin/python" config/examples/orders.py live

`history` creates the topic and fills it, then copies the older nine tenths to an Iceberg table, as
a sink that runs a little behind would. `live` keeps producing orders until Ctrl-C.
"""

import argparse
import itertools
import json
import random
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from pyiceberg.catalog.sql import SqlCatalog

TOPIC = "orders"
PARTITIONS = 4
CUSTOMERS = 100
TIMEOUT_SECONDS = 10
LAKE_SCHEMA = pa.schema(
    {
        "order_id": pa.int64(),
        "customer_id": pa.int64(),
        "amount": pa.decimal128(12, 2),
        "placed_at": pa.timestamp("us"),
        "kafka_partition": pa.int32(),
        "kafka_offset": pa.int64(),
        "kafka_timestamp": pa.int64(),
    }
)

Order = dict[str, Any]


def record_position(order: Order, error: KafkaError | None, message: Message) -> None:
    if error:
        raise KafkaException(error)
    order["kafka_partition"] = message.partition()
    order["kafka_offset"] = message.offset()
    order["kafka_timestamp"] = message.timestamp()[1]


def place_order(producer: Producer) -> Order:
    """Produce one order. It gains its Kafka position when the broker acknowledges it."""
    now = datetime.now(UTC)
    order: Order = {
        "order_id": random.getrandbits(48),
        "customer_id": random.randint(1, CUSTOMERS),
        "amount": Decimal(random.randint(100, 20_000)).scaleb(-2),
        "placed_at": now.replace(tzinfo=None, microsecond=now.microsecond // 1000 * 1000),
    }
    producer.produce(
        TOPIC,
        key=str(order["customer_id"]),
        value=json.dumps(order, default=str),
        on_delivery=partial(record_position, order),
    )
    producer.poll(0)
    return order


def write_history(producer: Producer, broker: str, directory: Path, count: int) -> None:
    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result()
    orders = [place_order(producer) for _ in range(count)]
    producer.flush()

    directory.mkdir(parents=True, exist_ok=True)
    catalog = SqlCatalog(
        "lake", uri=f"sqlite:///{directory}/catalog.db", warehouse=f"file://{directory}/warehouse"
    )
    catalog.create_namespace_if_not_exists("shop")
    if catalog.table_exists("shop.orders"):
        # Its offsets are those of an earlier topic.
        catalog.purge_table("shop.orders")
    archived = orders[: count * 9 // 10]
    table = catalog.create_table("shop.orders", LAKE_SCHEMA)
    table.append(pa.Table.from_pylist(archived, LAKE_SCHEMA))
    print(f"Produced {count:,} orders; {len(archived):,} of them are in Iceberg under {directory}")


def keep_producing(producer: Producer, count: int | None, per_second: float) -> None:
    print(f"Producing about {per_second:g} orders a second; Ctrl-C stops")
    with suppress(KeyboardInterrupt):
        for _ in itertools.islice(itertools.count(), count):
            place_order(producer)
            time.sleep(1 / per_second)
    producer.flush(TIMEOUT_SECONDS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--broker", default="127.0.0.1:9092")
    parser.add_argument("--directory", type=Path, default=Path("/tmp/thawline-example"))
    commands = parser.add_subparsers(dest="command", required=True)
    history = commands.add_parser("history", help="create and fill the topic and the table")
    history.add_argument("--orders", type=int, default=100_000)
    live = commands.add_parser("live", help="keep producing")
    live.add_argument("--orders", type=int, help="stop after this many")
    live.add_argument("--per-second", type=float, default=100)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    producer = Producer(
        {
            "bootstrap.servers": arguments.broker,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
            "log_level": 2,
        }
    )
    try:
        has_topic = TOPIC in producer.list_topics(timeout=TIMEOUT_SECONDS).topics
    except KafkaException:
        sys.exit(f"No Kafka answers at {arguments.broker}. Run `scripts/stack start` first.")
    if arguments.command == "history":
        if has_topic:
            sys.exit(f"The topic {TOPIC} exists already. Add to it with `live`.")
        write_history(producer, arguments.broker, arguments.directory.resolve(), arguments.orders)
    elif has_topic:
        keep_producing(producer, arguments.orders, arguments.per_second)
    else:
        sys.exit(f"The topic {TOPIC} does not exist. Create it with `history`.")


if __name__ == "__main__":
    main()
