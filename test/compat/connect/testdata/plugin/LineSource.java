import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Sends each line of "file" to "topic". Only Connect's stored offset tells it where to go on. */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings;

    @Override public String version() { return "1"; }
    @Override public ConfigDef config() { return new ConfigDef(); }
    @Override public void start(Map<String, String> settings) { this.settings = settings; }
    @Override public void stop() {}
    @Override public Class<? extends Task> taskClass() { return Reader.class; }
    @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
    @Override public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) { return ExactlyOnceSupport.SUPPORTED; }

    public static final class Reader extends SourceTask {
        private Map<String, String> partition;
        private Path file;
        private String topic;
        private int sent;

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            file = Path.of(settings.get("file"));
            topic = settings.get("topic");
            partition = Map.of("file", file.toString());
            Map<String, Object> offset = context.offsetStorageReader().offset(partition);
            sent = offset == null ? 0 : ((Number) offset.get("lines")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            String[] lines;
            try {
                lines = Files.readString(file).split("\n", -1);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            List<SourceRecord> records = new ArrayList<>();
            // What follows the last line break is not a whole line yet.
            while (sent < lines.length - 1) {
                String line = lines[sent++];
                records.add(new SourceRecord(partition, Map.of("lines", sent), topic, Schema.STRING_SCHEMA, line));
            }
            return records;
        }
    }
}
