"""Lakes in S3, GCS and Azure, and what may happen to their files during a read."""

import threading
from collections.abc import Iterator
from email.message import Message
from pathlib import Path

import pytest

from harness.job import Job, script, submit
from harness.kafka import Kafka
from harness.lake import Lake
from harness.proxy import Fault, Proxy
from harness.readings import assert_hidden, assert_reads_as_spark
from harness.s3 import S3, Bucket
from harness.server import Server
from harness.source import Encoding, Source
from harness.spark import spark_lake
from harness.stores import azurite, gcs_imitation, s3_properties
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, place
from spark.table import STORES

# The first test to need Spark's tables may have to install Spark and write them.
pytestmark = pytest.mark.timeout(900)

EXPORTED = ["position_deletes", "deletion_vectors", "equality_sequence_numbers", "awkward_names"]


@pytest.fixture
def server(cloudless_server: Server) -> Server:
    cloudless_server.start()
    return cloudless_server


@pytest.fixture
def orders(kafka: Kafka, s3: S3, tmp_path: Path) -> Source:
    """Twenty orders that only S3 holds, and five more in Kafka."""
    lake = Lake(tmp_path / "lake", {"warehouse": s3.bucket().url} | s3_properties(s3))
    source = Source("orders", COLUMNS, kafka.topic("orders"), lake, Encoding.APPEND)
    source.archive(place(source, 25)[:20])
    source.expire_archived()
    return source


@pytest.fixture
def proxy(s3: S3, orders: Source) -> Iterator[Proxy]:
    """Stands between the job and S3."""
    with Proxy(s3.port) as running:
        orders.lake.options["s3.endpoint"] = running.endpoint
        yield running


def assert_exports_read_as_spark(server: Server, scheme: str, properties: dict[str, str]) -> None:
    for table in EXPORTED:
        for reading in spark_lake().readings(table):
            assert_reads_as_spark(server, reading.bare_ddl(STORES[scheme], properties), reading)


def upload_export(s3: S3, scheme: str) -> Bucket:
    bucket = s3.bucket(STORES[scheme].partition("://")[2])
    for key, content in spark_lake().export(scheme).items():
        bucket.put(key, content)
    return bucket


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_sparks_tables_in_s3(server: Server, s3: S3, scheme: str) -> None:
    upload_export(s3, scheme)
    properties = s3_properties(s3) | {"s3.path-style-access": "true"}
    assert_exports_read_as_spark(server, scheme, properties)


def test_sparks_tables_in_azure(cloudless_server: Server, tmp_path: Path) -> None:
    with azurite(tmp_path, "exported", spark_lake().export("abfss")) as azure:
        cloudless_server.start()
        text = f"AccountName={azure.account};AccountKey={azure.key};BlobEndpoint={azure.endpoint}"
        assert_exports_read_as_spark(cloudless_server, "abfss", {"adls.connection-string": text})

        cloudless_server.environment["AZURE_STORAGE_ENDPOINT"] = azure.endpoint
        cloudless_server.restart()
        properties = {"adls.account-name": azure.account, "adls.account-key": azure.key}
        assert_exports_read_as_spark(cloudless_server, "abfss", properties)


def test_sparks_tables_in_gcs(server: Server, s3: S3) -> None:
    with gcs_imitation(upload_export(s3, "gs"), "token-1234") as url:
        properties = {"gcs.service.host": url, "gcs.oauth2.token": "token-1234"}
        assert_exports_read_as_spark(server, "gs", properties)


def test_keys_on_the_catalog(server: Server, orders: Source, s3: S3) -> None:
    orders.lake.options["py-io-impl"] = "pyiceberg.io.pyarrow.PyArrowFileIO"
    job = submit(server, SPEND, orders)
    assert_exact(job)
    assert "py-io-impl" in " ".join(job.status()["warnings"])
    assert_hidden(job, s3.secret_key)


def test_keys_from_the_environment(cloudless_server: Server, orders: Source, s3: S3) -> None:
    for key in s3_properties(s3):
        del orders.lake.options[key]
    cloudless_server.environment |= s3.environment()
    cloudless_server.start()
    assert_exact(submit(cloudless_server, SPEND, orders))


def test_keys_on_the_catalog_are_not_mixed_with_the_environments(
    cloudless_server: Server, orders: Source
) -> None:
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    cloudless_server.environment |= dict.fromkeys(names, "of-another-account")
    cloudless_server.start()
    assert_exact(submit(cloudless_server, SPEND, orders))


def test_keys_beside_a_metadata_file(server: Server, orders: Source, s3: S3) -> None:
    orders.options["history.table"] = orders.lake.table(orders.lake_name).metadata_location
    orders.options |= {f"history.{key}": value for key, value in s3_properties(s3).items()}
    server.client.submit("shop", orders.ddl() + SPEND).json(201)
    job = Job(server, "shop", [orders])
    assert_exact(job)
    assert_hidden(job, s3.secret_key)


def test_a_wrong_key_fails_the_job_and_is_not_shown(server: Server, orders: Source) -> None:
    wrong = {"s3.secret-access-key": "wrong-key-1234", "s3.session-token": "wrong-token-1234"}
    orders.lake.options |= wrong
    job = submit(server, SPEND, orders)
    assert orders.lake_name in job.wait_for_failure("forbidden")["message"]
    assert_hidden(job, *wrong.values())
    explained = server.client.explain(script(SPEND, orders)).text
    assert not any(secret in explained for secret in wrong.values())


def test_a_faulty_store_loses_no_row(server: Server, orders: Source, proxy: Proxy) -> None:
    with proxy.failing(Fault.ERROR, Fault.DROP, Fault.CUT_ANSWER, share=0.3):
        assert_exact(submit(server, SPEND, orders))
    assert proxy.injected


def test_a_job_outlasts_an_outage_of_the_store(
    server: Server, orders: Source, proxy: Proxy
) -> None:
    with proxy.failing(Fault.ERROR, path=".parquet"):
        job = submit(server, SPEND, orders)
        error = wait_until(lambda: job.status()["error"], "the outage to show")
        assert error["code"] == "unavailable"
    assert_exact(job)


def expire_during_the_read(orders: Source, proxy: Proxy, suffix: str) -> None:
    """Once one file with this suffix has been read, rewrite the table and remove the old files."""
    lock, seen, done = threading.Lock(), set(), threading.Event()

    def intercept(target: str, _: Message) -> None:
        with lock:
            if target.endswith(suffix):
                seen.add(target)
            if len(seen) < 2 or done.is_set():
                return
            done.set()
            table = orders.lake.table(orders.lake_name)
            old = table.current_snapshot()
            assert old
            files = [task.file.file_path for task in table.scan().plan_files()]
            files += [old.manifest_list, *(m.manifest_path for m in old.manifests(table.io))]
            table.overwrite(orders.history_rows(orders.topic.records[:23]))
            table.maintenance.expire_snapshots().by_id(old.snapshot_id).commit()
            for file in files:
                table.io.delete(file)

    proxy.intercept = intercept


@pytest.mark.parametrize("suffix", [".avro", ".parquet"], ids=["planning", "reading"])
def test_a_snapshot_that_expires_gives_way_to_the_current_one(
    server: Server, orders: Source, proxy: Proxy, suffix: str
) -> None:
    expire_during_the_read(orders, proxy, suffix)
    job = submit(server, SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == {0: 23}
    assert job.table("orders")["snapshot"] == str(orders.lake.snapshot_id(orders.lake_name))
    assert job.table("orders")["duplicate_rows"] == 0


def test_a_chosen_snapshot_that_expires_fails_the_job(
    server: Server, orders: Source, proxy: Proxy
) -> None:
    chosen = orders.options["history.snapshot"] = str(orders.lake.snapshot_id(orders.lake_name))
    expire_during_the_read(orders, proxy, ".parquet")
    assert chosen in submit(server, SPEND, orders).wait_for_failure("not_found")["message"]


def test_a_file_missing_from_the_current_snapshot_fails_the_job(
    server: Server, orders: Source
) -> None:
    table = orders.lake.table(orders.lake_name)
    lost = next(iter(table.scan().plan_files())).file.file_path
    table.io.delete(lost)
    assert Path(lost).name in submit(server, SPEND, orders).wait_for_failure("storage")["message"]
