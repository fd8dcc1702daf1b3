import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.resource.*;

/** Sets up the users and rights of security.rs, which rdkafka's admin client cannot. */
class Secure {
    public static void main(String[] arguments) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            for (var mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
                var user = new UserScramCredentialUpsertion("ada", new ScramCredentialInfo(mechanism, 4096), "right-password");
                admin.alterUserScramCredentials(List.of(user)).all().get();
            }
            // What has no ACL is open to all. What has one allows nothing else.
            admin.createAcls(List.of(
                allow("User:nobody", ResourceType.TOPIC, "denied", PatternType.PREFIXED, AclOperation.ALL),
                allow("User:nobody", ResourceType.GROUP, "headrace.", PatternType.PREFIXED, AclOperation.ALL),
                allow("User:*", ResourceType.TOPIC, "read-only", PatternType.PREFIXED, AclOperation.READ),
                allow("User:*", ResourceType.CLUSTER, "kafka-cluster", PatternType.LITERAL, AclOperation.IDEMPOTENT_WRITE),
                allow("User:*", ResourceType.TOPIC, "headrace.state.locked", PatternType.PREFIXED, AclOperation.READ),
                allow("User:*", ResourceType.TOPIC, "headrace.state.modest", PatternType.PREFIXED, AclOperation.READ),
                allow("User:*", ResourceType.TOPIC, "headrace.state.modest", PatternType.PREFIXED, AclOperation.WRITE),
                allow("User:*", ResourceType.TOPIC, "headrace.state.modest", PatternType.PREFIXED, AclOperation.CREATE)
            )).all().get();
        }
    }

    static AclBinding allow(String who, ResourceType type, String name, PatternType pattern, AclOperation operation) {
        var entry = new AccessControlEntry(who, "*", operation, AclPermissionType.ALLOW);
        return new AclBinding(new ResourcePattern(type, name, pattern), entry);
    }
}
