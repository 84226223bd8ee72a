//! Writes the demo's history as an Iceberg table.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch};
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::io::LocalFsStorageFactory;
use iceberg::spec::{DataFileFormat, NestedField, PrimitiveType, Schema, Type};
use iceberg::transaction::{ApplyTransactionAction, Transaction};
use iceberg::writer::base_writer::data_file_writer::DataFileWriterBuilder;
use iceberg::writer::file_writer::ParquetWriterBuilder;
use iceberg::writer::file_writer::location_generator::{
    DefaultFileNameGenerator, DefaultLocationGenerator,
};
use iceberg::writer::file_writer::rolling_writer::RollingFileWriterBuilder;
use iceberg::writer::{IcebergWriter, IcebergWriterBuilder};
use iceberg::{Catalog, CatalogBuilder, NamespaceIdent, TableCreation};
use iceberg_catalog_sql::SqlCatalogBuilder;
use parquet::file::properties::WriterProperties;

use super::orders::{Order, TOPIC};

pub async fn write(directory: &Path, orders: &[Order]) -> iceberg::Result<()> {
    let directory = directory.display();
    let properties = [
        ("uri", format!("sqlite://{directory}/catalog.db?mode=rwc")),
        ("warehouse", format!("file://{directory}/warehouse")),
    ];
    let properties = properties.map(|(key, value)| (key.to_owned(), value)).into();
    let catalog = SqlCatalogBuilder::default()
        .with_storage_factory(Arc::new(LocalFsStorageFactory))
        .load("lake", properties)
        .await?;

    let longs = |field: fn(&Order) -> i64| {
        (
            PrimitiveType::Long,
            Arc::new(Int64Array::from_iter_values(orders.iter().map(field))) as ArrayRef,
        )
    };
    let amounts = Decimal128Array::from_iter_values(orders.iter().map(|order| order.cents.into()))
        .with_precision_and_scale(12, 2)?;
    let columns = [
        ("order_id", longs(|order| order.id)),
        ("customer_id", longs(|order| order.customer)),
        ("amount", (PrimitiveType::Decimal { precision: 12, scale: 2 }, Arc::new(amounts))),
        ("kafka_partition", longs(|order| order.partition)),
        ("kafka_offset", longs(|order| order.offset)),
    ];
    let fields = columns.iter().zip(1..).map(|((name, (kind, _)), id)| {
        NestedField::required(id, name, Type::Primitive(kind.clone())).into()
    });
    let creation = TableCreation::builder()
        .name(TOPIC.to_owned())
        .schema(Schema::builder().with_fields(fields).build()?)
        .build();
    let namespace = NamespaceIdent::new("shop".to_owned());
    catalog.create_namespace(&namespace, HashMap::new()).await?;
    let table = catalog.create_table(&namespace, creation).await?;

    let schema = table.metadata().current_schema();
    let files = RollingFileWriterBuilder::new_with_default_file_size(
        ParquetWriterBuilder::new(WriterProperties::default(), schema.clone()),
        table.file_io().clone(),
        DefaultLocationGenerator::new(table.metadata())?,
        DefaultFileNameGenerator::new(TOPIC.to_owned(), None, DataFileFormat::Parquet),
    );
    let mut writer = DataFileWriterBuilder::new(files).build(None).await?;
    writer
        .write(RecordBatch::try_new(
            schema_to_arrow_schema(schema)?.into(),
            columns.map(|(_, (_, array))| array).into(),
        )?)
        .await?;
    let transaction = Transaction::new(&table);
    transaction
        .fast_append()
        .add_data_files(writer.close().await?)
        .apply(transaction)?
        .commit(&catalog)
        .await
        .map(drop)
}
