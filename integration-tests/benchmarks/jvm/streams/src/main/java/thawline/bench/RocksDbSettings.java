package thawline.bench;

import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/** Adds a block cache that holds every account to the defaults, which have Bloom filters. */
public final class RocksDbSettings implements RocksDBConfigSetter {
  private static final Cache SHARED_CACHE = new LRUCache(3L << 30);

  @Override
  public void setConfig(String store, Options options, Map<String, Object> config) {
    var table = (BlockBasedTableConfig) options.tableFormatConfig();
    options.setTableFormatConfig(table.setBlockCache(SHARED_CACHE));
    options.setWriteBufferSize(64L << 20);
  }

  @Override
  public void close(String store, Options options) {
    // The cache is shared, and lives as long as the process.
  }
}
