package thawline.bench;

import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.zip.CRC32;
import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/**
 * Folds a changelog into the fingerprint that answers.py defines.
 *
 * <p>A retraction subtracts what its row once added, so the sums describe the final answer although
 * no row is kept. Flink thus pays for no sink.
 */
final class Fingerprint extends RichFlatMapFunction<Row, Void> {
  static final String ROWS = "rows";
  static final String CHECKSUM = "checksum";
  private static final long NULL_WORD = 0x6E756C6C6E756C6CL;
  private static final long serialVersionUID = 1;

  private final LongCounter rows = new LongCounter();
  private final LongCounter checksum = new LongCounter();

  @Override
  public void open(OpenContext context) {
    getRuntimeContext().addAccumulator(ROWS, rows);
    getRuntimeContext().addAccumulator(CHECKSUM, checksum);
  }

  @Override
  public void flatMap(Row row, Collector<Void> nothing) {
    RowKind kind = row.getKind();
    long weight = kind == RowKind.INSERT || kind == RowKind.UPDATE_AFTER ? 1 : -1;
    rows.add(weight);
    checksum.add(weight * word(row));
  }

  private static long word(Object value) {
    if (value instanceof Long || value instanceof Integer) {
      return ((Number) value).longValue();
    }
    if (value instanceof BigDecimal decimal) {
      return decimal.unscaledValue().longValue();
    }
    if (value instanceof LocalDateTime time) {
      return time.toInstant(ZoneOffset.UTC).toEpochMilli();
    }
    if (value instanceof String text) {
      CRC32 crc = new CRC32();
      crc.update(text.getBytes(StandardCharsets.UTF_8));
      return crc.getValue();
    }
    if (value instanceof LocalDate date) {
      return date.toEpochDay();
    }
    if (value instanceof Row row) {
      long hash = 0;
      for (int column = 0; column < row.getArity(); column++) {
        hash = mix(hash + word(row.getField(column)));
      }
      return hash;
    }
    if (value instanceof Object[] items) {
      long sum = 0;
      for (Object item : items) {
        sum += mix(word(item));
      }
      return sum;
    }
    if (value == null) {
      return NULL_WORD;
    }
    throw new IllegalArgumentException("no fingerprint is defined for " + value);
  }

  /** One step of SplitMix64. */
  private static long mix(long word) {
    word += 0x9E3779B97F4A7C15L;
    word = (word ^ (word >>> 30)) * 0xBF58476D1CE4E5B9L;
    word = (word ^ (word >>> 27)) * 0x94D049BB133111EBL;
    return word ^ (word >>> 31);
  }
}
