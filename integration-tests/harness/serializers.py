"""Records as Confluent's own serializers write them, from plain dictionaries."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from harness.client import Json
from harness.registry import Registry

Encode = Callable[[Any], bytes]

JSON_SCHEMA_DRAFT = "http://json-schema.org/draft-07/schema#"
# Imports that a registry is never told about, since Confluent's clients have them built in.
KNOWN_PROTO_MODULES = [
    "google.protobuf.descriptor_pb2",
    "google.protobuf.timestamp_pb2",
    "google.protobuf.wrappers_pb2",
    "google.type.date_pb2",
    "confluent_kafka.schema_registry.confluent.meta_pb2",
    "confluent_kafka.schema_registry.confluent.type.decimal_pb2",
]


@dataclass(frozen=True)
class Serializers:
    """For the keys or the values of one topic. `settings` go to each serializer."""

    registry: Registry
    topic: str
    field: MessageField = MessageField.VALUE
    settings: Json | None = None

    def avro(self, schema: Any, references: Sequence[SchemaReference] = ()) -> Encode:
        described = Schema(json.dumps(schema), "AVRO", list(references))
        return self._bound(AvroSerializer(self.registry.client(), described, conf=self._conf()))

    def json(self, schema: Json, references: Sequence[SchemaReference] = ()) -> Encode:
        text = json.dumps({"$schema": JSON_SCHEMA_DRAFT, "title": "Row"} | schema)
        described = Schema(text, "JSON", list(references))
        return self._bound(JSONSerializer(described, self.registry.client(), conf=self._conf()))

    def protobuf(self, message: Any) -> Encode:
        """The rows are in Protobuf's JSON notation."""
        encode = self._bound(ProtobufSerializer(message, self.registry.client(), self._conf()))
        return lambda row: encode(json_format.ParseDict(row, message()))

    def register(
        self, name: str, text: str, kind: str, references: Sequence[SchemaReference] = ()
    ) -> SchemaReference:
        """Register a schema for others to refer to by `name`."""
        subject, schema = f"{self.topic}/{name}", Schema(text, kind, list(references))
        client = self.registry.client()
        client.register_schema(subject, schema)
        return SchemaReference(name, subject, client.get_latest_version(subject).version)

    def _conf(self) -> Json:
        return {"subject.name.strategy": topic_subject_name_strategy} | (self.settings or {})

    def _bound(self, serializer: Any) -> Encode:
        return lambda row: bytes(serializer(row, SerializationContext(self.topic, self.field)))


def avro_record(name: str, /, **fields: Any) -> Json:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def proto_message(name: str, source: str, imports: dict[str, str] | None = None) -> Any:
    """Compile `source` with protoc, and return the class of the message with this full name."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in KNOWN_PROTO_MODULES:
        import_module(module).DESCRIPTOR.CopyToProto(known.file.add())
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "known.bin").write_bytes(known.SerializeToString())
        for path, text in {"main.proto": source, **(imports or {})}.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text)
        options = "-I. --descriptor_set_in=known.bin --include_imports -oall.bin main.proto"
        command = [sys.executable, "-m", "grpc_tools.protoc", *options.split()]
        subprocess.run(command, cwd=directory, check=True)
        compiled = descriptor_pb2.FileDescriptorSet.FromString((directory / "all.bin").read_bytes())
    # A pool of its own lets several versions of one message exist at once.
    pool = descriptor_pool.DescriptorPool()
    for file in compiled.file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
