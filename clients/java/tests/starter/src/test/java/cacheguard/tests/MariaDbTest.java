package cacheguard.tests;

import cacheguard.testing.DatabaseServer;
import java.io.IOException;

class MariaDbTest extends DatabaseCases {
    MariaDbTest() throws IOException {
        super(DatabaseServer.Kind.MARIADB);
    }
}
