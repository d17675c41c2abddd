//! A throwaway PostgreSQL, MariaDB or MySQL, with an empty database named `shop` and a superuser named `root`.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use mysql::prelude::Queryable;
use postgres::{NoTls, SimpleQueryMessage};
use tempfile::TempDir;

use super::{free_port, project_dir, wait_until};

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    PostgreSql,
    MariaDb,
    MySql,
}

pub struct Database {
    pub engine: Engine,
    pub port: u16,
    /// For the next start. At first they are all that a follower needs.
    pub options: Vec<String>,
    dir: TempDir,
    process: Option<Child>,
}

pub enum Sql {
    PostgreSql(Box<postgres::Client>),
    MySql(mysql::Conn),
}

impl Sql {
    /// The rows of all the statements. A null is empty.
    pub fn try_run(&mut self, statements: &str) -> Result<Vec<Vec<String>>, String> {
        let mut rows = Vec::new();
        match self {
            Self::PostgreSql(client) => {
                for message in client.simple_query(statements).map_err(|error| format!("{error:?}"))? {
                    let SimpleQueryMessage::Row(row) = message else { continue };
                    rows.push((0..row.len()).map(|index| row.get(index).unwrap_or("").into()).collect());
                }
            }
            // One by one, since the client drops a later statement's error.
            Self::MySql(connection) => {
                for statement in statements.split(';') {
                    let found: Vec<mysql::Row> =
                        connection.query(statement).map_err(|error| error.to_string())?;
                    let text = |value| mysql::from_value::<Option<String>>(value).unwrap_or_default();
                    rows.extend(found.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()));
                }
            }
        }
        Ok(rows)
    }

    #[track_caller]
    pub fn run(&mut self, statements: &str) -> Vec<Vec<String>> {
        self.try_run(statements).expect(statements)
    }

    #[track_caller]
    pub fn value(&mut self, query: &str) -> String {
        self.run(query).concat().join(" ")
    }
}

impl Engine {
    pub fn url(self, login: &str, port: u16) -> String {
        let scheme = if self == Self::PostgreSql { "postgresql" } else { "mysql" };
        format!("{scheme}://{login}@127.0.0.1:{port}/shop")
    }

    pub fn connect(self, port: u16) -> Option<Sql> {
        self.connect_to(&self.url("root", port))
    }

    fn connect_to(self, url: &str) -> Option<Sql> {
        Some(match self {
            Self::PostgreSql => Sql::PostgreSql(postgres::Client::connect(url, NoTls).ok()?.into()),
            _ => Sql::MySql(mysql::Conn::new(&*format!("{url}?prefer_socket=false")).ok()?),
        })
    }

    fn program(self, name: &str) -> PathBuf {
        let folders = match self {
            Self::PostgreSql => fs::read_dir("/usr/lib/postgresql")
                .into_iter()
                .flatten()
                .map(|it| it.unwrap().path().join("bin"))
                .collect(),
            Self::MariaDb => vec!["/usr/sbin".into()],
            Self::MySql => {
                let found = Command::new(project_dir().join("scripts/server-path.sh"))
                    .arg("mysql-server=9")
                    .output()
                    .unwrap();
                assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
                vec![PathBuf::from(String::from_utf8(found.stdout).unwrap().trim_end()).with_file_name("")]
            }
        };
        let given = std::env::var_os("POSTGRESQL_BIN").map(PathBuf::from);
        given.into_iter().chain(folders).map(|it| it.join(name)).find(|it| it.exists()).unwrap_or(name.into())
    }
}

impl Database {
    pub fn start(engine: Engine) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let options = match engine {
            Engine::PostgreSql => "--wal_level=logical --max_slot_wal_keep_size=1GB",
            Engine::MariaDb => "--log-bin=log --binlog-format=ROW --binlog-row-metadata=FULL",
            Engine::MySql => "--binlog-row-metadata=FULL",
        };
        let mut database = Self {
            engine,
            port,
            options: options.split(' ').map(String::from).collect(),
            dir,
            process: None,
        };
        let mut install = match engine {
            Engine::PostgreSql => {
                database.command("initdb", "--no-sync --no-locale -E UTF8 --auth=trust -U root data")
            }
            Engine::MariaDb => database.bootstrap_command(),
            Engine::MySql => database.mysql_command("mysqld", "--initialize-insecure"),
        };
        assert!(install.status().unwrap().success(), "{}", database.log());
        database.restart();
        database.own_database().unwrap().run("CREATE DATABASE shop");
        database
    }

    fn own_database(&self) -> Option<Sql> {
        let name = if self.engine == Engine::PostgreSql { "postgres" } else { "mysql" };
        self.engine.connect_to(&self.url().replace("shop", name))
    }

    fn command(&self, program: &str, words: &str) -> Command {
        let log = File::options().create(true).append(true).open(self.path("server.log")).unwrap();
        // Starting one takes seconds of a core, which would starve the tests beside it.
        let mut command = Command::new("nice");
        command.arg(self.engine.program(program));
        command
            .args(words.split_whitespace())
            .current_dir(&self.dir)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        // PostgreSQL refuses to run as root.
        if self.engine == Engine::PostgreSql && fs::metadata("/proc/self").unwrap().uid() == 0 {
            fs::read_dir(&self.dir)
                .unwrap()
                .for_each(|it| chown(it.unwrap().path(), Some(NOBODY), None).unwrap());
            chown(&self.dir, Some(NOBODY), None).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn mysql_command(&self, program: &str, words: &str) -> Command {
        let (dir, is_root) = (self.dir.path().display(), fs::metadata("/proc/self").unwrap().uid() == 0);
        let user = if is_root { "--user=root" } else { "" };
        let light =
            "--innodb-buffer-pool-size=32M --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=2";
        let light = match self.engine {
            Engine::MySql => {
                light.replace("log-file-size", "redo-log-capacity")
                    + " --mysqlx=0 --performance-schema=0 --sync-binlog=0"
            }
            _ => light.into(),
        };
        self.command(
            program,
            &format!("--no-defaults --datadir={dir}/data --tmpdir={dir} {user} {light} {words}"),
        )
    }

    /// `mariadb-install-db` needs the packages that would start a service.
    fn bootstrap_command(&self) -> Command {
        let shipped = |name| {
            let paths =
                ["mysql/mysql", "mariadb/mariadb"].map(|start| format!("/usr/share/{start}_{name}.sql"));
            paths
                .iter()
                .find_map(|path| fs::read_to_string(path).ok())
                .expect("MariaDB's scripts are installed")
        };
        let script = [
            "CREATE DATABASE mysql;\nUSE mysql;\n".into(),
            shipped("system_tables"),
            shipped("system_tables_data"),
        ];
        fs::write(self.path("bootstrap.sql"), script.join("\n")).unwrap();
        fs::create_dir(self.path("data")).unwrap();
        let mut command = self.mysql_command("mariadbd", "--bootstrap");
        command.stdin(File::open(self.path("bootstrap.sql")).unwrap());
        command
    }

    /// As after `kill -9`, if it was running.
    pub fn restart(&mut self) {
        self.kill();
        let (port, options, dir) = (self.port, self.options.join(" "), self.dir.path().display().to_string());
        let of_mysql = format!("--bind-address=127.0.0.1 --port={port} --socket={dir}/socket {options}");
        let mut command = match self.engine {
            Engine::PostgreSql => {
                self.command("postgres", &format!("-D data -F -k {dir} -h 127.0.0.1 -p {port} {options}"))
            }
            Engine::MariaDb => self.mysql_command("mariadbd", &of_mysql),
            Engine::MySql => self.mysql_command("mysqld", &of_mysql),
        };
        // PostgreSQL gives up while the children of one that was killed are still there.
        wait_until("the database starts", || {
            if !self.is_running() {
                self.process = Some(command.spawn().unwrap());
            }
            self.own_database().is_some()
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none())
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            process.wait().unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("server.log")).unwrap()).into()
    }

    pub fn url(&self) -> String {
        self.engine.url("root", self.port)
    }

    pub fn sql(&self) -> Sql {
        self.engine.connect(self.port).expect("the database answers")
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Killed, PostgreSQL would leave its shared memory behind.
        if self.engine == Engine::PostgreSql && self.is_running() {
            self.signal("QUIT");
            _ = self.process.take().map(|mut process| process.wait());
        }
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- log of {:?} ---\n{}",
                self.engine,
                log.get(log.len().saturating_sub(3000)..).unwrap_or(&log)
            );
        }
    }
}
