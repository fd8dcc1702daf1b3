import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;

/**
 * Runs a job on Kafka Streams: {@code Main JOB [PROPERTY=VALUE]...}
 *
 * <p>Each line of standard input ends the run before it, so a later run finds the JVM warm. A line that is not empty
 * starts a run: it names the input topics, with commas between them, and then the output topic.
 */
public final class Main {
    private Main() {}

    public static void main(String[] args) throws IOException {
        var config = new Properties();
        config.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        config.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        // No job needs its inputs in order of time, so there is nothing to wait for.
        config.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, StreamsConfig.MAX_TASK_IDLE_MS_DISABLED);
        config.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 64L << 20);
        for (String property : Arrays.copyOfRange(args, 1, args.length)) {
            String[] parts = property.split("=", 2);
            config.put(parts[0], parts[1]);
        }

        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        String line = lines.readLine();
        while (line != null) {
            if (line.isEmpty()) {
                line = lines.readLine();
                continue;
            }
            String[] topics = line.split(" ");
            var topology = Set.of("copy", "reshape", "orders").contains(args[0])
                    ? Jobs.topology(args[0], topics[0], topics[1])
                    : Nexmark.topology(args[0], topics[0].split(","), topics[1]);
            config.put(StreamsConfig.APPLICATION_ID_CONFIG, topics[1]);
            try (var streams = new KafkaStreams(topology, config)) {
                streams.setUncaughtExceptionHandler(error -> {
                    error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                    return null;
                });
                streams.start();
                line = lines.readLine();
            }
        }
    }
}
