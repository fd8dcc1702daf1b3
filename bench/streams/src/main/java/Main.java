import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;

/**
 * Runs a job on Kafka Streams: {@code Main JOB [PROPERTY=VALUE]...}
 *
 * <p>Each line of standard input names an input and an output topic, and ends the run before it.
 * So a later run finds the JVM warm.
 */
public final class Main {
    private Main() {}

    public static void main(String[] args) throws IOException {
        var config = new Properties();
        config.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        config.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
        // librdkafka does not check them either.
        config.put(StreamsConfig.consumerPrefix("check.crcs"), false);
        // There is one input topic, so there is nothing to wait for.
        config.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, StreamsConfig.MAX_TASK_IDLE_MS_DISABLED);
        for (String property : Arrays.copyOfRange(args, 1, args.length)) {
            String[] parts = property.split("=", 2);
            config.put(parts[0], parts[1]);
        }

        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        String line = lines.readLine();
        while (line != null) {
            String[] topics = line.split(" ");
            config.put(StreamsConfig.APPLICATION_ID_CONFIG, topics[1]);
            try (var streams = new KafkaStreams(Jobs.topology(args[0], topics[0], topics[1]), config)) {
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
