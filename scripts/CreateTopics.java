import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;

/** For `scripts/kafka topic`: the arguments are a broker's address, and topics to create there. */
class CreateTopics {
    public static void main(String[] arguments) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            var existing = admin.listTopics().names().get();
            var topics = List.of(arguments).subList(1, arguments.length).stream()
                .filter(name -> !existing.contains(name))
                .map(name -> new NewTopic(name, 4, (short) 1));
            admin.createTopics(topics.toList()).all().get();
        }
    }
}
