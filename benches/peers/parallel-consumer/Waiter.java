import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Confluent's Parallel Consumer, in key order and with no deduplication, on a handler that only waits.
 *
 * <p>It prints the rate over the middle 80% of the messages, and exits.
 */
public final class Waiter {
    private static final AtomicLong DONE = new AtomicLong();
    private static volatile long startedNanos;

    /** Arguments: bootstrap servers, group, topic, concurrency, messages, and a wait in ms or 0 for the payload's. */
    public static void main(String[] args) {
        int concurrency = Integer.parseInt(args[3]);
        long messages = Long.parseLong(args[4]);
        long fixedWait = Long.parseLong(args[5]);

        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("group.id", args[1]);
        config.put("enable.auto.commit", false);
        config.put("auto.offset.reset", "earliest");
        config.put("max.poll.records", 10_000);
        var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        var processor = ParallelStreamProcessor.createEosStreamProcessor(
            ParallelConsumerOptions.<String, String>builder()
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(concurrency)
                .consumer(consumer)
                .build());
        processor.subscribe(List.of(args[2]));
        processor.poll(context -> {
            sleep(fixedWait > 0 ? fixedWait : Long.parseLong(context.value().trim()));
            long done = DONE.incrementAndGet();
            if (done == messages / 10) {
                startedNanos = System.nanoTime();
            } else if (done == messages / 10 * 9) {
                System.out.println(messages / 10 * 8 * 1e9 / (System.nanoTime() - startedNanos));
                Runtime.getRuntime().halt(0);
            }
        });
    }

    private static void sleep(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException interrupted) {
            throw new IllegalStateException(interrupted);
        }
    }
}
