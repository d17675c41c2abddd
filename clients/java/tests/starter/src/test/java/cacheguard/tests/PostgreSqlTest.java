package cacheguard.tests;

import cacheguard.testing.DatabaseServer;
import java.io.IOException;

class PostgreSqlTest extends DatabaseCases {
    PostgreSqlTest() throws IOException {
        super(DatabaseServer.Kind.POSTGRESQL);
    }
}
