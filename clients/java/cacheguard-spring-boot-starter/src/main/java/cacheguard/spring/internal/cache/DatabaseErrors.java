package cacheguard.spring.internal.cache;

import cacheguard.ErrorKind;
import cacheguard.internal.transport.Errors;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.sql.SQLException;
import java.sql.SQLNonTransientConnectionException;
import java.sql.SQLRecoverableException;
import java.sql.SQLTimeoutException;
import java.sql.SQLTransientConnectionException;
import java.util.List;
import java.util.concurrent.TimeoutException;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.dao.QueryTimeoutException;
import org.springframework.dao.RecoverableDataAccessException;
import org.springframework.dao.TransientDataAccessResourceException;
import org.springframework.transaction.CannotCreateTransactionException;
import org.springframework.transaction.TransactionTimedOutException;

/** Only these make a key back off. Any other error is the method's answer, and each caller gets its own, as before. */
final class DatabaseErrors {
    private static final List<Class<?>> FAILURES = List.of(
            DataAccessResourceFailureException.class,
            TransientDataAccessResourceException.class,
            QueryTimeoutException.class,
            RecoverableDataAccessException.class,
            CannotCreateTransactionException.class,
            TransactionTimedOutException.class,
            SQLTransientConnectionException.class,
            SQLNonTransientConnectionException.class,
            SQLRecoverableException.class,
            SQLTimeoutException.class,
            SocketException.class,
            SocketTimeoutException.class,
            UnknownHostException.class,
            TimeoutException.class);
    /** The classes of SQLSTATE for connections, resources, operators' interventions and the system. */
    private static final List<String> FAILED_STATES = List.of("08", "53", "57", "58");

    private DatabaseErrors() {}

    static ErrorKind kindOf(Throwable error) {
        return Errors.causesOf(error).anyMatch(DatabaseErrors::isFailure) ? ErrorKind.FAILURE : ErrorKind.ANSWER;
    }

    private static boolean isFailure(Throwable error) {
        return FAILURES.stream().anyMatch(type -> type.isInstance(error))
                || error instanceof SQLException sql
                        && FAILED_STATES.stream().anyMatch(String.valueOf(sql.getSQLState())::startsWith);
    }
}
