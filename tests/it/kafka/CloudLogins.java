import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardOpenOption.*;

import java.io.IOException;
import java.nio.file.*;
import java.util.*;
import javax.security.auth.callback.*;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;

/**
 * Has a broker judge tokens as the cloud services do. The token `confluent` needs the right
 * extensions. Any other is taken to be one for Amazon MSK, and is admitted for a few seconds and
 * written to the file that the login module's option `log` names, for the test to check.
 */
public class CloudLogins implements AuthenticateCallbackHandler {
    private static final Map<String, String> EXTENSIONS =
        Map.of("logicalCluster", "lkc-a1b2c3", "identityPoolId", "pool-X9y8");
    private static final long SESSION_MS = 5000;

    private Path log;

    private record Token(String value, long lifetimeMs) implements OAuthBearerToken {
        public Set<String> scope() { return Set.of(); }
        public String principalName() { return "ada"; }
        public Long startTimeMs() { return null; }
    }

    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> modules) {
        log = Path.of((String) modules.get(0).getOptions().get("log"));
    }

    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (var callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback login) {
                admit(login);
            } else if (callback instanceof OAuthBearerExtensionsValidatorCallback extensions) {
                judge(extensions);
            } else {
                throw new UnsupportedCallbackException(callback);
            }
        }
    }

    private void admit(OAuthBearerValidatorCallback login) throws IOException {
        var value = login.tokenValue();
        if (!value.equals("confluent")) {
            var url = new String(Base64.getUrlDecoder().decode(value), UTF_8);
            Files.writeString(log, url + "\n", CREATE, APPEND);
        }
        login.token(new Token(value, System.currentTimeMillis() + SESSION_MS));
    }

    private void judge(OAuthBearerExtensionsValidatorCallback extensions) {
        if (!extensions.token().value().equals("confluent")) return;
        EXTENSIONS.forEach((name, wanted) -> {
            if (wanted.equals(extensions.inputExtensions().map().get(name))) {
                extensions.valid(name);
            } else {
                extensions.error(name, "it is missing or unknown");
            }
        });
    }

    public void close() {}
}
