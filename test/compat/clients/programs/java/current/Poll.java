import java.time.Duration;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;

/** Polls as kafka-clients does from 2.0 on. */
final class Poll {
    static ConsumerRecords<String, String> briefly(Consumer<String, String> consumer) {
        return consumer.poll(Duration.ofMillis(100));
    }
}
