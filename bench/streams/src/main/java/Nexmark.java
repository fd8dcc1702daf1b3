import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.Stores;

/**
 * Nexmark's queries. Each parses only the fields that it needs, and repartitions only those, as binary numbers. Windows
 * are in RocksDB behind the record cache, and give one final result each.
 */
final class Nexmark {
    /** Stream time follows the partition that is read soonest, so this must cover how far the others fall behind. */
    private static final Duration GRACE = Duration.ofSeconds(30);
    /** Hopping windows are slow enough for partitions to fall further behind, and 30 seconds then loses records. */
    private static final Duration HOPPING_GRACE = Duration.ofSeconds(60);
    /** The two topics of a join are read at very different paces. */
    private static final Duration JOIN_GRACE = Duration.ofHours(1);
    private static final Duration TEN_SECONDS = Duration.ofSeconds(10);
    private static final Duration TWO_SECONDS = Duration.ofSeconds(2);

    private static final Serde<Long> LONG = Serdes.Long();
    private static final Serde<long[]> LONGS = Serdes.serdeFrom(
            (topic, numbers) -> numbers == null ? null : pack(numbers),
            (topic, bytes) -> bytes == null ? null : unpack(bytes));

    record Bid(long auction, long bidder, long price) {}

    record Person(long id, String name) {}

    record Auction(long seller, long reserve) {}

    record Row(String value) {}

    record Offer(long auction, long price) {}

    record Total(String key, String start, String end, long total) {}

    record Hottest(String key, String end, long bids) {}

    record Seller(long id, String name, long reserve) {}

    record Session(String key, String start, String end, long bids) {}

    record Enriched(long auction, long bidder, long price, String value) {}

    record Pair(long auction, long bidder) {}

    private Nexmark() {}

    static Topology topology(String query, String[] from, String to) {
        var builder = new StreamsBuilder();
        KStream<byte[], byte[]> input = builder.stream(from[0]);
        if (query.equals("q0")) {
            input.to(to);
            return builder.build();
        }
        KStream<?, ?> output = query.equals("q8")
                ? sellers(input, builder.stream(from[1]))
                : ofBids(query, builder, input.mapValues(json -> Json.read(Bid.class, json)), from);
        output.map((key, value) -> KeyValue.pair(key instanceof Long id ? id.toString() : null, Json.write(value)))
                .to(to, Produced.keySerde(Serdes.String()));
        return builder.build();
    }

    private static KStream<?, ?> ofBids(String query, StreamsBuilder builder, KStream<byte[], Bid> bids, String[] from) {
        return switch (query) {
            case "q2" -> bids.filter((key, bid) -> bid.auction() % 123 == 0)
                    .mapValues(bid -> new Offer(bid.auction(), bid.price()));
            case "sum" -> totals(bids);
            case "q5" -> hottest(bids);
            case "q7" -> highest(bids);
            case "q11" -> sessions(bids);
            case "q13" -> enriched(builder, bids, from[1]);
            case "dedupe" -> pairs(builder, bids);
            default -> throw new IllegalArgumentException("there is no job " + query);
        };
    }

    private static KStream<Long, Total> totals(KStream<byte[], Bid> bids) {
        var totals = bids.map((key, bid) -> KeyValue.pair(bid.bidder(), bid.price()))
                .groupByKey(Grouped.with(LONG, LONG))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE))
                .reduce(Long::sum);
        return whenClosed(totals).map((at, total) -> KeyValue.pair(
                at.key(), new Total(at.key().toString(), time(at.window().start()), time(at.window().end()), total)));
    }

    private static KStream<Long, Hottest> hottest(KStream<byte[], Bid> bids) {
        var counts = bids.map((key, bid) -> KeyValue.pair(bid.auction(), new byte[0]))
                .groupByKey(Grouped.with(LONG, Serdes.ByteArray()))
                .windowedBy(TimeWindows.ofSizeAndGrace(TEN_SECONDS, HOPPING_GRACE).advanceBy(TWO_SECONDS))
                .count();
        var most = whenClosed(counts)
                .map((at, count) -> KeyValue.pair(at.window().end(), new long[] {count, at.key()}))
                .process(AtTheEnd::new)
                .groupByKey(Grouped.with(LONG, LONGS))
                .windowedBy(TimeWindows.ofSizeAndGrace(TWO_SECONDS, HOPPING_GRACE))
                .reduce(Nexmark::higher);
        return whenClosed(most).map((at, top) -> KeyValue.pair(
                at.key(), new Hottest(Long.toString(top[1]), time(at.key()), top[0])));
    }

    private static KStream<Long, Bid> highest(KStream<byte[], Bid> bids) {
        var highest = bids.map((key, bid) -> KeyValue.pair(0L, new long[] {bid.price(), bid.auction(), bid.bidder()}))
                .groupByKey(Grouped.with(LONG, LONGS))
                .windowedBy(TimeWindows.ofSizeAndGrace(TEN_SECONDS, GRACE))
                .reduce(Nexmark::higher);
        return whenClosed(highest).map((at, top) -> KeyValue.pair(at.key(), new Bid(top[1], top[2], top[0])));
    }

    private static KStream<Long, Seller> sellers(KStream<byte[], byte[]> persons, KStream<byte[], byte[]> auctions) {
        var names = persons.mapValues(json -> Json.read(Person.class, json))
                .map((key, person) -> KeyValue.pair(person.id(), person.name()));
        var reserves = auctions.mapValues(json -> Json.read(Auction.class, json))
                .map((key, auction) -> KeyValue.pair(auction.seller(), auction.reserve()));
        return names.join(
                reserves,
                (Long id, String name, Long reserve) -> new Seller(id, name, reserve),
                JoinWindows.ofTimeDifferenceAndGrace(TEN_SECONDS, JOIN_GRACE),
                StreamJoined.with(LONG, Serdes.String(), LONG));
    }

    private static KStream<Long, Session> sessions(KStream<byte[], Bid> bids) {
        // Kafka Streams joins two records that are exactly the gap apart, and the query does not.
        var counts = bids.map((key, bid) -> KeyValue.pair(bid.bidder(), new byte[0]))
                .groupByKey(Grouped.with(LONG, Serdes.ByteArray()))
                .windowedBy(SessionWindows.ofInactivityGapAndGrace(TEN_SECONDS.minusMillis(1), GRACE))
                .count();
        return whenClosed(counts).map((at, count) -> {
            String end = time(at.window().end() + TEN_SECONDS.toMillis());
            return KeyValue.pair(at.key(), new Session(at.key().toString(), time(at.window().start()), end, count));
        });
    }

    private static KStream<byte[], Enriched> enriched(StreamsBuilder builder, KStream<byte[], Bid> bids, String side) {
        var rows = builder.globalTable(
                side,
                Consumed.with(Serdes.String(), Serdes.ByteArray()),
                Materialized.as(Stores.inMemoryKeyValueStore("rows")));
        return bids.join(
                rows,
                (key, bid) -> Long.toString(bid.auction() % 10_000),
                (Bid bid, byte[] row) ->
                        new Enriched(bid.auction(), bid.bidder(), bid.price(), Json.read(Row.class, row).value()));
    }

    private static KStream<String, Pair> pairs(StreamsBuilder builder, KStream<byte[], Bid> bids) {
        var pairs = bids.map((key, bid) ->
                        KeyValue.pair(bid.auction() + "," + bid.bidder(), new long[] {bid.auction(), bid.bidder()}))
                .repartition(Repartitioned.with(Serdes.String(), LONGS));
        return Dedupe.apply(builder, pairs, (key, pair) -> key).mapValues(pair -> new Pair(pair[0], pair[1]));
    }

    private static <V> KStream<Windowed<Long>, V> whenClosed(KTable<Windowed<Long>, V> windows) {
        return windows.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
                .toStream()
                .filter((at, value) -> value != null);
    }

    /** The one whose first number is higher. */
    private static long[] higher(long[] one, long[] other) {
        return other[0] > one[0] ? other : one;
    }

    private static String time(long milliseconds) {
        return Instant.ofEpochMilli(milliseconds).toString();
    }

    private static byte[] pack(long[] numbers) {
        var bytes = ByteBuffer.allocate(numbers.length * Long.BYTES);
        bytes.asLongBuffer().put(numbers);
        return bytes.array();
    }

    private static long[] unpack(byte[] bytes) {
        var numbers = new long[bytes.length / Long.BYTES];
        ByteBuffer.wrap(bytes).asLongBuffer().get(numbers);
        return numbers;
    }

    /** Gives a record whose key is a window's end the last time in that window. */
    private static final class AtTheEnd extends ContextualProcessor<Long, long[], Long, long[]> {
        @Override
        public void process(Record<Long, long[]> record) {
            context().forward(record.withTimestamp(record.key() - 1));
        }
    }
}
