package thawline.bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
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
 * Runs queries over bounded input on one cluster, in the exchange that peer.py describes.
 *
 * <p>The arguments are the cluster's {@code OPTION=VALUE}s. A request is a script's path, a tab, and
 * the job's own options between tabs. The script's last statement is the query. The report has its
 * answer's fingerprint.
 */
public final class FlinkQuery {
  private FlinkQuery() {}

  public static void main(String[] args) {
    // Flink logs to standard output, which has to hold the reports alone.
    PrintStream reports = System.out;
    System.setOut(System.err);
    try {
      serve(options(args), reports);
      System.exit(0);
    } catch (Throwable failure) {
      // The cluster's threads would keep the process alive.
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static void serve(Configuration shared, PrintStream reports) throws Exception {
    MiniCluster cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(shared)
                .setNumSlotsPerTaskManager(shared.get(TaskManagerOptions.NUM_TASK_SLOTS))
                .build());
    cluster.start();
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      String[] request = line.split("\t", 2);
      Configuration options = new Configuration(shared);
      options.addAll(options(request[1].split("\t")));
      JobGraph job = plan(Files.readString(Path.of(request[0])).split(";\n"), options);
      // The last query's garbage is not this one's cost.
      System.gc();
      reports.println("{}");
      requests.readLine();
      JobExecutionResult result = cluster.executeJobBlocking(job);
      reports.println(
          String.format(
              "{\"rows\": %s, \"checksum\": %s}",
              result.<Long>getAccumulatorResult(Fingerprint.ROWS),
              Long.toUnsignedString(result.<Long>getAccumulatorResult(Fingerprint.CHECKSUM))));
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
