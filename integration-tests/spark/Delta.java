import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.SingleValueParser;
import org.apache.iceberg.StructLike;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.GenericDataUtil;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.expressions.Literal;
import org.apache.iceberg.shaded.com.fasterxml.jackson.databind.JsonNode;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.JsonUtil;

/** One commit of data and delete files, as a streaming writer makes it. Spark's SQL cannot. */
public final class Delta {
  private final Table table;
  private final RowDelta commit;
  private String lastPath;

  public Delta(Table table) {
    this.table = table;
    this.commit = table.newRowDelta();
  }

  public static void addColumn(
      Table table, String path, String typeName, String defaultJson, boolean required) {
    int dot = path.lastIndexOf('.');
    String parent = dot < 0 ? null : path.substring(0, dot);
    String name = path.substring(dot + 1);
    Type type = Types.fromPrimitiveString(typeName);
    Object value = SingleValueParser.fromJson(type, defaultJson);
    Literal<?> literal = value == null ? null : Expressions.lit(value);
    if (required) {
      table.updateSchema().addRequiredColumn(parent, name, type, literal).commit();
    } else {
      table.updateSchema().addColumn(parent, name, type, literal).commit();
    }
  }

  /** Commits what a compaction that began at `sequenceNumber` would. */
  public static void rewrite(Table table, DataFile file, long sequenceNumber) throws IOException {
    String copy = file.location() + ".compacted.parquet";
    Files.copy(Path.of(URI.create(file.location())), Path.of(URI.create(copy)));
    var added = DataFiles.builder(table.spec()).copy(file).withPath(copy).build();
    table.newRewrite().deleteFile(file).addFile(added).dataSequenceNumber(sequenceNumber).commit();
  }

  public void insert(String rows, String partition, String without) throws IOException {
    var kept = table.schema().columns().stream().filter(column -> !column.name().equals(without));
    var schema = new Schema(kept.toList());
    var factory = new GenericFileWriterFactory.Builder(table).dataSchema(schema).build();
    var writer = factory.newDataWriter(newFile("parquet"), spec(partition), tuple(partition));
    try (writer) {
      writer.write(records(schema, rows));
    }
    lastPath = writer.toDataFile().location();
    commit.addRows(writer.toDataFile());
  }

  public void delete(String rows, String partition, String columns, String keys, String format)
      throws IOException {
    Schema schema = table.schema().select(columns.split(","));
    int[] ids = Arrays.stream(keys.split(",")).mapToInt(k -> schema.findField(k).fieldId()).toArray();
    var writer =
        new GenericFileWriterFactory.Builder(table)
            .deleteFileFormat(FileFormat.fromString(format))
            .equalityDeleteRowSchema(schema)
            .equalityFieldIds(ids)
            .build()
            .newEqualityDeleteWriter(newFile(format), spec(partition), tuple(partition));
    try (writer) {
      writer.write(records(schema, rows));
    }
    commit.addDeletes(writer.toDeleteFile());
  }

  public void deletePosition(long position) throws IOException {
    var factory = new GenericFileWriterFactory.Builder(table).build();
    var writer = factory.newPositionDeleteWriter(newFile("parquet"), table.spec(), null);
    try (writer) {
      writer.write(PositionDelete.<Record>create().set(lastPath, position));
    }
    commit.addDeletes(writer.toDeleteFile());
  }

  public void commit() {
    commit.commit();
  }

  private EncryptedOutputFile newFile(String extension) {
    String path = table.locationProvider().newDataLocation(UUID.randomUUID() + "." + extension);
    return EncryptedFiles.plainAsEncryptedOutput(table.io().newOutputFile(path));
  }

  /** The current spec, or with no partition an earlier one that has no fields. */
  private PartitionSpec spec(String partition) {
    if (!partition.equals("null")) {
      return table.spec();
    }
    return table.specs().values().stream().filter(s -> s.fields().isEmpty()).findAny().orElseThrow();
  }

  private StructLike tuple(String partition) throws IOException {
    JsonNode node = JsonUtil.mapper().readTree(partition);
    if (node.isNull()) {
      return null;
    }
    Record tuple = GenericRecord.create(table.spec().partitionType());
    for (var field : tuple.struct().fields()) {
      tuple.setField(field.name(), SingleValueParser.fromJson(field.type(), node.get(field.name())));
    }
    return tuple;
  }

  private static List<Record> records(Schema schema, String json) throws IOException {
    List<Record> records = new ArrayList<>();
    for (JsonNode row : JsonUtil.mapper().readTree(json)) {
      records.add((Record) value(schema.asStruct(), row));
    }
    return records;
  }

  private static Object value(Type type, JsonNode node) {
    if (node == null || node.isNull()) {
      return null;
    }
    if (!type.isStructType()) {
      return GenericDataUtil.internalToGeneric(type, SingleValueParser.fromJson(type, node));
    }
    Record record = GenericRecord.create(type.asStructType());
    for (var field : type.asStructType().fields()) {
      record.setField(field.name(), value(field.type(), node.get(field.name())));
    }
    return record;
  }
}
