package thawline.bench;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Locale;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** The queries that Kafka Streams runs. Each keeps one store of bytes, with no changelog. */
enum Fold {
  /** The count, sum and largest of each account's payments, which arrive without a key. */
  TOTALS {
    @Override
    KStream<byte[], byte[]> keyed(KStream<byte[], byte[]> records) {
      return records.map((key, json) -> payment(json)).repartition(Repartitioned.with(BYTES, BYTES));
    }

    @Override
    void apply(KeyValueStore<byte[], byte[]> store, byte[] key, byte[] value) {
      long cents = ByteBuffer.wrap(value).getLong();
      byte[] stored = store.get(key);
      ByteBuffer old = ByteBuffer.wrap(stored == null ? new byte[3 * Long.BYTES] : stored);
      store.put(
          key, longs(old.getLong() + 1, old.getLong() + cents, Math.max(old.getLong(), cents)));
    }

    @Override
    String json(byte[] key, byte[] value) {
      ByteBuffer totals = ByteBuffer.wrap(value);
      return "{\"account_id\":" + ByteBuffer.wrap(key).getLong()
          + ",\"payments\":" + totals.getLong()
          + ",\"total\":" + totals.getLong()
          + ",\"largest\":" + totals.getLong() + "}";
    }
  },

  /** The latest value of each key, which stays the JSON that it arrived as. */
  LATEST {
    @Override
    KStream<byte[], byte[]> keyed(KStream<byte[], byte[]> records) {
      return records;
    }

    @Override
    void apply(KeyValueStore<byte[], byte[]> store, byte[] key, byte[] value) {
      store.put(key, value);
    }

    @Override
    String json(byte[] key, byte[] value) {
      return new String(value, StandardCharsets.UTF_8);
    }
  };

  static final String STORE = "rows";
  private static final Serde<byte[]> BYTES = Serdes.ByteArray();
  private static final JsonFactory JSON = new JsonFactory();

  static Fold named(String name) {
    return valueOf(name.toUpperCase(Locale.ROOT));
  }

  abstract KStream<byte[], byte[]> keyed(KStream<byte[], byte[]> records);

  abstract void apply(KeyValueStore<byte[], byte[]> store, byte[] key, byte[] value);

  abstract String json(byte[] key, byte[] value);

  /** Each record passes {@code gate} first, and counts {@code remaining} down once stored. */
  Topology topology(String topic, Runnable gate, CountDownLatch remaining) {
    StreamsBuilder builder = new StreamsBuilder();
    builder.addStateStore(
        Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), BYTES, BYTES)
            .withCachingEnabled()
            .withLoggingDisabled());
    keyed(builder.stream(topic, Consumed.with(BYTES, BYTES)).peek((key, value) -> gate.run()))
        .process(() -> processor(remaining), STORE);
    return builder.build();
  }

  private Processor<byte[], byte[], Void, Void> processor(CountDownLatch remaining) {
    return new Processor<>() {
      private KeyValueStore<byte[], byte[]> store;

      @Override
      public void init(ProcessorContext<Void, Void> context) {
        store = context.getStateStore(STORE);
      }

      @Override
      public void process(Record<byte[], byte[]> record) {
        apply(store, record.key(), record.value());
        remaining.countDown();
      }
    };
  }

  private static KeyValue<byte[], byte[]> payment(byte[] json) {
    long account = 0;
    long cents = 0;
    try (JsonParser parser = JSON.createParser(json)) {
      parser.nextToken();
      for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
        long value = parser.nextLongValue(0);
        if (name.equals("account_id")) {
          account = value;
        } else {
          cents = value;
        }
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
    return KeyValue.pair(longs(account), longs(cents));
  }

  private static byte[] longs(long... values) {
    ByteBuffer bytes = ByteBuffer.allocate(values.length * Long.BYTES);
    bytes.asLongBuffer().put(values);
    return bytes.array();
  }
}
