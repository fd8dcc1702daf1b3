import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

/** The topology of each job. Keys, and values that are only copied, stay bytes. */
final class Jobs {
    private static final long LEAST_AMOUNT = 10_000;
    private static final Duration WINDOW = Duration.ofHours(1);
    private static final String STORE = "seen";

    private static final ObjectMapper JSON =
            new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    private static final ObjectReader ORDER = JSON.readerFor(Order.class);
    private static final ObjectWriter SUMMARY = JSON.writerFor(Summary.class);

    record User(long id) {}

    record Order(String id, User user, long amount) {}

    record Summary(String id, long user, long amount) {}

    private Jobs() {}

    static Topology topology(String job, String from, String to) {
        var builder = new StreamsBuilder();
        KStream<byte[], byte[]> input = builder.stream(from);
        var output = switch (job) {
            case "copy" -> input;
            case "reshape" -> reshape(input).mapValues(Jobs::write);
            case "orders" -> dedupe(builder, reshape(input)).mapValues(Jobs::write);
            default -> throw new IllegalArgumentException("there is no job " + job);
        };
        output.to(to);
        return builder.build();
    }

    private static KStream<byte[], Summary> reshape(KStream<byte[], byte[]> input) {
        return input.mapValues(Jobs::read)
                .filter((key, order) -> order.amount() >= LEAST_AMOUNT)
                .mapValues(order -> new Summary(order.id(), order.user().id(), order.amount()));
    }

    private static KStream<byte[], Summary> dedupe(StreamsBuilder builder, KStream<byte[], Summary> input) {
        // RocksDB with a changelog. Each key is written once, so a cache in front would only cost.
        var windows = Stores.persistentWindowStore(STORE, WINDOW.multipliedBy(2), WINDOW, false);
        builder.addStateStore(Stores.windowStoreBuilder(windows, Serdes.String(), Serdes.Long()));
        return input.processValues(Dedupe::new, STORE);
    }

    /**
     * Keeps when each id was first seen, in fixed windows. That takes two point lookups, which
     * RocksDB's Bloom filters answer. The usual fetch of a range of time opens an iterator instead.
     */
    private static final class Dedupe extends ContextualFixedKeyProcessor<byte[], Summary, Summary> {
        private WindowStore<String, Long> seen;

        @Override
        public void init(FixedKeyProcessorContext<byte[], Summary> context) {
            super.init(context);
            seen = context.getStateStore(STORE);
        }

        @Override
        public void process(FixedKeyRecord<byte[], Summary> record) {
            String id = record.value().id();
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

    private static Order read(byte[] json) {
        try {
            return ORDER.readValue(json);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static byte[] write(Summary summary) {
        try {
            return SUMMARY.writeValueAsBytes(summary);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
