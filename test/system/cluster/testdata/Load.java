import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes 1 MB/s across a topic's partitions and reads it in two groups, one of each protocol, on
 * the client's defaults. Each line of input is answered with what happened since the one before:
 * the longest wait for an acknowledgement in ms, changes of assignment, and failed sends.
 */
final class Load {
    private static final int RECORD_BYTES = 1000;
    private static final List<String> PROTOCOLS = List.of("classic", "consumer");
    private static final AtomicLong longestWait = new AtomicLong();
    private static final AtomicLong rebalances = new AtomicLong();
    private static final AtomicLong failures = new AtomicLong();
    private static final AtomicLong sent = new AtomicLong();
    private static final Map<String, Long> consumed = new ConcurrentHashMap<>();

    public static void main(String[] args) throws Exception {
        String bootstrap = args[0];
        String topic = args[1];
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        for (String protocol : PROTOCOLS) {
            new Thread(() -> consume(bootstrap, topic, protocol)).start();
        }
        var producer = new KafkaProducer<>(
                Map.<String, Object>of("bootstrap.servers", bootstrap), new ByteArraySerializer(), new ByteArraySerializer());
        new Thread(() -> produce(producer, topic)).start();

        var input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            producer.flush();
            long due = Math.max(1, sent.get());
            for (String protocol : PROTOCOLS) {
                while (consumed.getOrDefault(protocol, 0L) < due) {
                    Thread.sleep(10);
                }
            }
            System.out.println(longestWait.getAndSet(0) + " " + rebalances.getAndSet(0) + " " + failures.getAndSet(0));
        }
        System.exit(0);
    }

    private static void produce(KafkaProducer<byte[], byte[]> producer, String topic) {
        int partitions = producer.partitionsFor(topic).size();
        byte[] value = new byte[RECORD_BYTES];
        for (int i = 0; ; i++) {
            long began = System.nanoTime();
            producer.send(new ProducerRecord<>(topic, i % partitions, null, value), (stored, error) -> {
                longestWait.accumulateAndGet((System.nanoTime() - began) / 1_000_000, Math::max);
                (error == null ? sent : failures).incrementAndGet();
            });
            if (i % 20 == 0) {
                LockSupport.parkNanos(20_000_000);
            }
        }
    }

    private static void consume(String bootstrap, String topic, String protocol) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", bootstrap, "group.id", protocol, "group.protocol", protocol, "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                rebalances.incrementAndGet();
            }

            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                rebalances.incrementAndGet();
            }
        });
        while (true) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                // Records of other sizes come from other producers.
                if (record.value().length == RECORD_BYTES) {
                    consumed.merge(protocol, 1L, Long::sum);
                }
            }
        }
    }
}
