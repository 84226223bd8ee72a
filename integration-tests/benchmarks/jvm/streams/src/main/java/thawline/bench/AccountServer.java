package thawline.bench;

import io.vertx.core.AbstractVerticle;
import io.vertx.core.DeploymentOptions;
import io.vertx.core.Vertx;
import io.vertx.core.buffer.Buffer;
import io.vertx.core.http.HttpServerRequest;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;

/**
 * Keeps a topic of accounts in a Kafka Streams table, and serves {@code GET /accounts/ID} from it.
 *
 * <p>Usage: {@code AccountServer BROKERS TOPIC PARTITIONS STATE_DIR PORT}. It takes every shortcut
 * that a user could: a lookup goes straight to its partition's store on the event loop, values stay
 * the JSON that they arrived as, and there is neither a changelog nor authentication.
 */
public final class AccountServer extends AbstractVerticle {
  private static final String STORE = "accounts";
  private static final String PATH = "/accounts/";

  private final List<ReadOnlyKeyValueStore<String, byte[]>> partitions;
  private final int port;

  private AccountServer(List<ReadOnlyKeyValueStore<String, byte[]>> partitions, int port) {
    this.partitions = partitions;
    this.port = port;
  }

  public static void main(String[] args) throws InterruptedException {
    int cores = Runtime.getRuntime().availableProcessors();
    KafkaStreams streams = follow(args[0], args[1], args[3], cores);
    var store = StoreQueryParameters.fromNameAndType(
        STORE, QueryableStoreTypes.<String, byte[]>keyValueStore());
    var partitions =
        IntStream.range(0, Integer.parseInt(args[2]))
            .mapToObj(partition -> streams.store(store.withPartition(partition)))
            .toList();
    int port = Integer.parseInt(args[4]);
    Vertx.vertx()
        .deployVerticle(
            () -> new AccountServer(partitions, port), new DeploymentOptions().setInstances(cores));
  }

  /** Starts the table, and returns once its stores can be queried. */
  private static KafkaStreams follow(String brokers, String topic, String stateDir, int threads)
      throws InterruptedException {
    Properties config = new Properties();
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, topic + "-reader");
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, brokers);
    config.put(StreamsConfig.STATE_DIR_CONFIG, stateDir);
    config.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, threads);
    config.put(StreamsConfig.ROCKSDB_CONFIG_SETTER_CLASS_CONFIG, RocksDbSettings.class);

    StreamsBuilder topology = new StreamsBuilder();
    topology.table(
        topic,
        Consumed.with(Serdes.String(), Serdes.ByteArray()),
        Materialized.<String, byte[], KeyValueStore<Bytes, byte[]>>as(STORE)
            .withCachingDisabled()
            .withLoggingDisabled());

    KafkaStreams streams = new KafkaStreams(topology.build(), config);
    CountDownLatch running = new CountDownLatch(1);
    streams.setStateListener(
        (state, previous) -> {
          if (state == KafkaStreams.State.RUNNING) {
            running.countDown();
          } else if (state == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    streams.start();
    running.await();
    return streams;
  }

  @Override
  public void start() {
    vertx.createHttpServer().requestHandler(this::lookUp).listen(port, "127.0.0.1");
  }

  private void lookUp(HttpServerRequest request) {
    long id = Long.parseLong(request.path().substring(PATH.length()));
    byte[] row = partitions.get((int) (id % partitions.size())).get("{\"account_id\":" + id + "}");
    if (row == null) {
      request.response().setStatusCode(404).end();
    } else {
      request.response().putHeader("content-type", "application/json").end(Buffer.buffer(row));
    }
  }
}
