import java.nio.ByteBuffer;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import java.util.zip.Deflater;

/** Direct buffers and zlib streams on several threads, which the JVM takes from malloc. */
public class Buffers {
    static long checksum(int round) {
        ByteBuffer input = ByteBuffer.allocateDirect(4 * (1 + round * 17));
        while (input.hasRemaining()) input.putInt(input.position() % (round + 1));
        ByteBuffer output = ByteBuffer.allocateDirect(input.capacity() + 1024);
        Deflater deflater = new Deflater(Deflater.BEST_SPEED);
        deflater.setInput(input.flip());
        deflater.finish();
        deflater.deflate(output);
        deflater.end();
        CRC32 crc = new CRC32();
        crc.update(output.flip());
        return crc.getValue();
    }

    public static void main(String[] arguments) {
        System.out.println(IntStream.range(0, 3000).parallel().mapToLong(Buffers::checksum).sum());
    }
}
