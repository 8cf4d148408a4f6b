import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.metadata.authorizer.StandardAuthorizer;
import org.apache.kafka.server.authorizer.Action;
import org.apache.kafka.server.authorizer.AuthorizableRequestContext;
import org.apache.kafka.server.authorizer.AuthorizationResult;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Broker plugins that behave like a hosted cluster, for topics whose names ask for it. */
public final class Hosted {
    /** Topics named "limited-..." may not set their segments, or take records above 8 MiB. */
    public static final class Limits implements CreateTopicPolicy {
        @Override
        public void validate(RequestMetadata request) {
            Map<String, String> settings = request.configs();
            boolean setsSegments = settings.keySet().stream().anyMatch(name -> name.startsWith("segment."));
            boolean isLarge = Integer.parseInt(settings.getOrDefault("max.message.bytes", "0")) > 8 << 20;
            if (request.topic().startsWith("limited-") && (setsSegments || isLarge)) {
                throw new PolicyViolationException("this cluster does not allow those settings");
            }
        }

        @Override
        public void configure(Map<String, ?> settings) {}

        @Override
        public void close() {}
    }

    /** The first five requests for the settings of a topic named "late-..." are denied. */
    public static final class LatePermissions extends StandardAuthorizer {
        private final Map<String, Integer> requests = new ConcurrentHashMap<>();

        @Override
        public List<AuthorizationResult> authorize(AuthorizableRequestContext context, List<Action> actions) {
            return actions.stream().map(this::decide).toList();
        }

        private AuthorizationResult decide(Action action) {
            String name = action.resourcePattern().name();
            boolean isLate = action.operation() == AclOperation.DESCRIBE_CONFIGS && name.startsWith("late-");
            boolean isDenied = isLate && requests.merge(name, 1, Integer::sum) <= 5;
            return isDenied ? AuthorizationResult.DENIED : AuthorizationResult.ALLOWED;
        }
    }
}
