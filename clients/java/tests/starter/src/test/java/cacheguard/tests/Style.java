package cacheguard.tests;

import cacheguard.internal.transport.Futures;
import java.util.concurrent.Callable;

/** Each way to read {@link Rows}, as a blocking call that throws what the method threw. */
enum Style {
    PLAIN(Rows::plain),
    SYNC(Rows::sync),
    OPTIONAL((rows, id, query) -> rows.optional(id, query).orElse(null)),
    FUTURE((rows, id, query) -> rows.future(id, query).get()),
    SYNC_FUTURE((rows, id, query) -> rows.syncFuture(id, query).get()),
    MONO((rows, id, query) -> rows.mono(id, query).toFuture().get()),
    SYNC_MONO((rows, id, query) -> rows.syncMono(id, query).toFuture().get());

    private final Read read;

    private interface Read {
        String from(Rows rows, String id, Callable<String> query) throws Exception;
    }

    Style(Read read) {
        this.read = read;
    }

    String read(Rows rows, String id, Callable<String> query) {
        try {
            return read.from(rows, id, query);
        } catch (Exception error) {
            throw Futures.rethrow(Futures.cause(error));
        }
    }
}
