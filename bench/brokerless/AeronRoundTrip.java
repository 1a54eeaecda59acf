// Usage: AeronRoundTrip ask|answer FOLDER
// 100 bytes to and fro over aeron:ipc between two processes that poll. The answerer also runs the media driver, which no
// message passes. The asker prints its percentiles in microseconds.
import io.aeron.Aeron;
import io.aeron.ExclusivePublication;
import io.aeron.Subscription;
import io.aeron.driver.MediaDriver;
import io.aeron.driver.ThreadingMode;
import io.aeron.logbuffer.FragmentHandler;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Locale;
import org.agrona.concurrent.SleepingMillisIdleStrategy;
import org.agrona.concurrent.UnsafeBuffer;

public final class AeronRoundTrip {
  private static final int WARMUP = 1_000_000; // for the compiler, and to touch every page of the terms
  private static final int MEASURED = 500_000;
  private static final int BYTES = 100;
  private static final String CHANNEL = "aeron:ipc?term-length=1m";

  public static void main(String[] arguments) {
    final boolean asks = arguments[0].equals("ask");
    final String folder = arguments[1];
    try (MediaDriver driver = asks ? null : MediaDriver.launch(new MediaDriver.Context().aeronDirectoryName(folder)
             .threadingMode(ThreadingMode.SHARED).sharedIdleStrategy(new SleepingMillisIdleStrategy(1)));
         Aeron aeron = Aeron.connect(new Aeron.Context().aeronDirectoryName(folder));
         Subscription in = aeron.addSubscription(CHANNEL, asks ? 2 : 1);
         ExclusivePublication out = aeron.addExclusivePublication(CHANNEL, asks ? 1 : 2)) {
      final UnsafeBuffer sent = new UnsafeBuffer(ByteBuffer.allocateDirect(BYTES));
      final UnsafeBuffer came = asks ? new UnsafeBuffer(ByteBuffer.allocateDirect(BYTES)) : sent;
      final FragmentHandler take = (buffer, offset, length, header) -> came.putBytes(0, buffer, offset, length);
      final long[] nanoseconds = new long[WARMUP + MEASURED];
      for (int number = 0; number < nanoseconds.length; ++number) {
        final long start = asks ? System.nanoTime() : 0;
        sent.putInt(0, number);
        while (asks && out.offer(sent) < 0) {}
        while (in.poll(take, 1) == 0) {}
        while (!asks && out.offer(sent) < 0) {}
        if (came.getInt(0) != number) throw new IllegalStateException("message " + number + " did not come in its turn");
        if (asks) nanoseconds[number] = System.nanoTime() - start;
      }
      if (!asks) return;
      Arrays.sort(nanoseconds, WARMUP, nanoseconds.length);
      final double[] at = Arrays.stream(new int[] {500, 990, 999})
          .mapToDouble(thousandths -> nanoseconds[WARMUP + MEASURED / 1000 * thousandths] / 1000.0).toArray();
      System.out.printf(Locale.ROOT, "%.2f %.2f %.2f%n", at[0], at[1], at[2]);
    }
  }
}
