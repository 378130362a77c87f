import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;

/** Polls as kafka-clients does before 2.0. */
final class Poll {
    static ConsumerRecords<String, String> briefly(Consumer<String, String> consumer) {
        return consumer.poll(100);
    }
}
