import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.KStream;

/** The topology of each job on orders. Keys, and values that are only copied, stay bytes. */
final class Jobs {
    private static final long LEAST_AMOUNT = 10_000;

    record User(long id) {}

    record Order(String id, User user, long amount) {}

    record Summary(String id, long user, long amount) {}

    private Jobs() {}

    static Topology topology(String job, String from, String to) {
        var builder = new StreamsBuilder();
        KStream<byte[], byte[]> input = builder.stream(from);
        var output = switch (job) {
            case "copy" -> input;
            case "reshape" -> reshape(input).mapValues(Json::write);
            case "orders" -> Dedupe.apply(builder, reshape(input), (key, order) -> order.id()).mapValues(Json::write);
            default -> throw new IllegalArgumentException("there is no job " + job);
        };
        output.to(to);
        return builder.build();
    }

    private static KStream<byte[], Summary> reshape(KStream<byte[], byte[]> input) {
        return input.mapValues(json -> Json.read(Order.class, json))
                .filter((key, order) -> order.amount() >= LEAST_AMOUNT)
                .mapValues(order -> new Summary(order.id(), order.user().id(), order.amount()));
    }
}
