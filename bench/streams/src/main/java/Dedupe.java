import java.time.Duration;
import java.util.function.BiFunction;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

/**
 * Drops the records whose id was seen within an hour. It keeps when each id was first seen, in fixed windows. That takes
 * two point lookups, which RocksDB's Bloom filters answer. The usual fetch of a range of time opens an iterator instead.
 */
final class Dedupe<K, V> extends ContextualFixedKeyProcessor<K, V, V> {
    private static final Duration WINDOW = Duration.ofHours(1);
    private static final String STORE = "seen";

    private final BiFunction<K, V, String> idOf;
    private WindowStore<String, Long> seen;

    private Dedupe(BiFunction<K, V, String> idOf) {
        this.idOf = idOf;
    }

    static <K, V> KStream<K, V> apply(StreamsBuilder builder, KStream<K, V> input, BiFunction<K, V, String> idOf) {
        // RocksDB with a changelog. Each key is written once, so a cache in front would only cost.
        var windows = Stores.persistentWindowStore(STORE, WINDOW.multipliedBy(2), WINDOW, false);
        builder.addStateStore(Stores.windowStoreBuilder(windows, Serdes.String(), Serdes.Long()));
        return input.processValues(() -> new Dedupe<K, V>(idOf), STORE);
    }

    @Override
    public void init(FixedKeyProcessorContext<K, V> context) {
        super.init(context);
        seen = context.getStateStore(STORE);
    }

    @Override
    public void process(FixedKeyRecord<K, V> record) {
        String id = idOf.apply(record.key(), record.value());
        long now = record.timestamp();
        long length = WINDOW.toMillis();
        long start = now - now % length;
        Long first = seen.fetch(id, start);
        if (first == null) {
            first = seen.fetch(id, start - length);
        }
        if (first == null || now - first >= length) {
            seen.put(id, now, start);
            context().forward(record);
        }
    }
}
