package thawline.bench;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.state.QueryableStoreTypes;

/**
 * Folds topics into Kafka Streams stores, in the exchange that peer.py describes.
 *
 * <p>The argument is the brokers' address. A request has a {@link Fold}'s name, a topic, its number
 * of records and a directory, between tabs. After the report, a further line asks for the store to
 * be written as JSON lines to the path that it holds.
 */
public final class StreamsQuery {
  private StreamsQuery() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      String[] request = line.split("\t");
      Fold fold = Fold.named(request[0]);
      var remaining = new CountDownLatch(Integer.parseInt(request[2]));
      var firstRecord = new CompletableFuture<Void>();
      var clockStarted = new CompletableFuture<Void>();
      // Joining the group is not timed, so the first records wait for the clock.
      Runnable gate =
          () -> {
            if (!clockStarted.isDone()) {
              firstRecord.complete(null);
              clockStarted.join();
            }
          };
      var topology = fold.topology(request[1], gate, remaining);
      try (var streams = new KafkaStreams(topology, config(args[0], request[3]))) {
        streams.setUncaughtExceptionHandler(StreamsQuery::fail);
        System.gc();
        streams.start();
        firstRecord.join();
        System.out.println("{}");
        requests.readLine();
        clockStarted.complete(null);
        remaining.await();
        System.out.println("{}");
        write(streams, fold, Path.of(requests.readLine()));
      }
      System.out.println("{}");
    }
  }

  private static Properties config(String brokers, String stateDir) {
    Properties config = new Properties();
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, "fold-" + UUID.randomUUID());
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, brokers);
    config.put(StreamsConfig.STATE_DIR_CONFIG, stateDir);
    config.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, Runtime.getRuntime().availableProcessors());
    config.put(StreamsConfig.ROCKSDB_CONFIG_SETTER_CLASS_CONFIG, RocksDbSettings.class);
    config.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 256L << 20);
    config.put(StreamsConfig.POLL_MS_CONFIG, 10);
    // A thread hears of a rebalance only through its next heartbeat.
    config.put(StreamsConfig.consumerPrefix(ConsumerConfig.HEARTBEAT_INTERVAL_MS_CONFIG), 100);
    config.put(StreamsConfig.consumerPrefix(ConsumerConfig.MAX_POLL_RECORDS_CONFIG), 10_000);
    config.put(StreamsConfig.producerPrefix(ProducerConfig.BATCH_SIZE_CONFIG), 256 << 10);
    config.put(StreamsConfig.producerPrefix(ProducerConfig.COMPRESSION_TYPE_CONFIG), "lz4");
    return config;
  }

  private static void write(KafkaStreams streams, Fold fold, Path path)
      throws IOException, InterruptedException {
    // A rebalance closes the stores to queries for a moment.
    while (streams.state() != KafkaStreams.State.RUNNING) {
      Thread.sleep(10);
    }
    var type = QueryableStoreTypes.<byte[], byte[]>keyValueStore();
    try (var rows = streams.store(StoreQueryParameters.fromNameAndType(Fold.STORE, type)).all();
        Writer out = Files.newBufferedWriter(path)) {
      while (rows.hasNext()) {
        var row = rows.next();
        out.append(fold.json(row.key, row.value)).append('\n');
      }
    }
  }

  private static <T> T fail(Throwable failure) {
    // The client's threads would keep the process alive.
    failure.printStackTrace();
    Runtime.getRuntime().halt(1);
    return null;
  }
}
