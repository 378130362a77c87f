import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.Partitioner;
import org.apache.kafka.common.Cluster;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;

/** Drives Spring Kafka: a KafkaTemplate with a custom partitioner, and a listener on two threads. */
public final class SpringClient {
    public static void main(String[] args) throws Exception {
        Command command = new Command(args);
        switch (command.name) {
            case "produce" -> produce(command);
            case "consume" -> consume(command);
            case "read" -> JavaClient.read(command, consumers(command).createConsumer());
            default -> throw new IllegalArgumentException("unknown command " + command.name);
        }
    }

    private static void produce(Command command) throws Exception {
        Map<String, Object> config = command.producerConfig();
        config.put("partitioner.class", LastBytePartitioner.class);
        var producers = new DefaultKafkaProducerFactory<String, String>(config);
        try {
            var template = new KafkaTemplate<>(producers);
            List<Future<?>> sends = new ArrayList<>();
            for (String line : Command.input()) {
                sends.add(template.send(command.record(line)));
            }
            for (Future<?> send : sends) {
                send.get();
            }
        } finally {
            producers.destroy();
        }
    }

    private static void consume(Command command) throws Exception {
        try (var context = new AnnotationConfigApplicationContext()) {
            context.getBeanFactory().registerSingleton("command", command);
            context.getBeanFactory().registerSingleton("topic", command.topic);
            context.register(Listener.class);
            context.refresh();
            Command.endOfInput().get();
        }
    }

    private static DefaultKafkaConsumerFactory<String, String> consumers(Command command) {
        return new DefaultKafkaConsumerFactory<>(command.consumerConfig());
    }

    @EnableKafka
    static class Listener {
        @Bean
        static ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(Command command) {
            var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
            factory.setConsumerFactory(consumers(command));
            return factory;
        }

        @KafkaListener(topics = "#{@topic}", concurrency = "2")
        void print(ConsumerRecord<String, String> record) {
            Command.print(record);
        }
    }

    /** Places a record by the last byte of its key. */
    public static final class LastBytePartitioner implements Partitioner {
        @Override
        public int partition(String topic, Object key, byte[] keyBytes, Object value, byte[] valueBytes, Cluster cluster) {
            return Byte.toUnsignedInt(keyBytes[keyBytes.length - 1]) % cluster.partitionCountForTopic(topic);
        }

        @Override
        public void configure(Map<String, ?> config) {}

        @Override
        public void close() {}
    }
}
