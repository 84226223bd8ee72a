package thawline.bench;

import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.connector.ChangelogMode;

/**
 * Runs one query over bounded input, and prints its time and its answer's fingerprint as JSON.
 *
 * <p>Usage: {@code FlinkQuery SCRIPT [OPTION=VALUE...]}, where the script's last statement is the
 * query. Starting the cluster and planning are not timed. The process then stays until it is
 * stopped or its input closes, so that its peak memory can be read.
 */
public final class FlinkQuery {
  private FlinkQuery() {}

  public static void main(String[] args) {
    // Flink logs to standard output, which has to hold the report alone.
    PrintStream report = System.out;
    System.setOut(System.err);
    try {
      Configuration options = options(Arrays.copyOfRange(args, 1, args.length));
      report.println(run(Files.readString(Path.of(args[0])), options));
      System.in.read();
      System.exit(0);
    } catch (Throwable failure) {
      // The cluster's threads would keep the process alive.
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static Configuration options(String[] assignments) {
    Map<String, String> options = new HashMap<>();
    for (String assignment : assignments) {
      String[] parts = assignment.split("=", 2);
      options.put(parts[0], parts[1]);
    }
    return Configuration.fromMap(options);
  }

  private static String run(String script, Configuration options) throws Exception {
    JobGraph job = plan(script.split(";\n"), options);
    MiniCluster cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(options)
                .setNumSlotsPerTaskManager(options.get(TaskManagerOptions.NUM_TASK_SLOTS))
                .build());
    cluster.start();

    long start = System.nanoTime();
    JobExecutionResult result = cluster.executeJobBlocking(job);
    double seconds = (System.nanoTime() - start) / 1e9;

    return String.format(
        "{\"seconds\": %s, \"rows\": %s, \"checksum\": %s}",
        seconds,
        result.<Long>getAccumulatorResult(Fingerprint.ROWS),
        Long.toUnsignedString(result.<Long>getAccumulatorResult(Fingerprint.CHECKSUM)));
  }

  private static JobGraph plan(String[] statements, Configuration options) {
    var streams = StreamExecutionEnvironment.getExecutionEnvironment(options);
    var tables = StreamTableEnvironment.create(streams);
    for (int i = 0; i < statements.length - 1; i++) {
      tables.executeSql(statements[i]);
    }
    Table query = tables.sqlQuery(statements[statements.length - 1]);
    tables
        .toChangelogStream(query, Schema.newBuilder().build(), ChangelogMode.all())
        .flatMap(new Fingerprint());
    return streams.getStreamGraph().getJobGraph();
  }
}
