//! The followed tables as the database has them, and the tables whose changes cascade to them.

use std::sync::LazyLock;

use anyhow::Result;
use cacheguard_follow::file::{File, Table};
use mysql::prelude::Queryable;
use mysql::{Conn, Error};
use regex::Regex;

use super::spelling::Spelling;

const NO_SUCH_TABLE: u16 = 1146;
const NOT_ALLOWED: u16 = 1142;

/// `information_schema` hides foreign keys from a user who may only read, and says nothing of that.
static FOREIGN_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let name = "`(?:[^`]|``)+`";
    Regex::new(&format!(
        r"(?m)^  CONSTRAINT .* REFERENCES (?:({name})\.)?({name}) \(((?:{name},? ?)+)\)(.*)$"
    ))
    .expect("it is valid")
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub database: String,
    pub table: String,
}

#[derive(Clone, Debug)]
pub struct Followed {
    pub name: Name,
    pub columns: Vec<(String, Spelling)>,
    pub cascades: Vec<Cascade>,
}

/// A table in which a change can reach the followed one, unlogged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cascade {
    pub from: Name,
    pub on_delete: bool,
    pub on_update_of: Vec<String>,
}

type Found<T> = Result<Result<T, String>, Error>;

fn unquoted(name: &str) -> String {
    let name = name.trim();
    name.strip_prefix('`').and_then(|it| it.strip_suffix('`')).unwrap_or(name).replace("``", "`")
}

impl Name {
    fn quoted(&self) -> String {
        [&self.database, &self.table].map(|it| format!("`{}`", it.replace('`', "``"))).join(".")
    }

    /// Whether case counts depends on the server. Two tables that differ in nothing else only cost needless invalidations.
    pub fn is(&self, database: &str, table: &str) -> bool {
        self.table.to_lowercase() == table.to_lowercase()
            && self.database.to_lowercase() == database.to_lowercase()
    }

    fn grant(&self, file: &File) -> String {
        format!("GRANT SELECT ON {} TO '{}';", self.quoted(), file.database.user)
    }
}

fn find_name(sql: &mut Conn, file: &File, table: &Table) -> Found<Name> {
    let (database, name) = table.name.split_once('.').unwrap_or((&file.database.name, &table.name));
    let given = Name { database: unquoted(database), table: unquoted(name) };
    let query = "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = ?";
    let mut alike: Vec<(String, String)> = sql.exec(query, (&given.database,))?;
    alike.retain(|(name, _)| given.is(&given.database, name));
    Ok(match alike.iter().find(|(name, _)| alike.len() == 1 || *name == given.table) {
        Some((_, kind)) if kind == "VIEW" => Err(table.problem("is a view. Name the tables that it reads")),
        Some((name, _)) => Ok(Name { table: name.clone(), ..given }),
        None => Err(table.problem(&format!(
            "is not a table that this user sees. If it exists, run:\n  {}",
            given.grant(file)
        ))),
    })
}

fn find_columns(sql: &mut Conn, name: &Name, table: &Table) -> Found<Vec<(String, Spelling)>> {
    let query =
        "SELECT column_name, data_type, column_type, character_set_name, character_octet_length, extra
        FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
    type Described = (String, String, String, Option<String>, Option<u64>, String);
    let all: Vec<Described> = sql.exec(query, (&name.database, &name.table))?;
    if let Some((column, ..)) = all.iter().find(|it| it.2.contains("COMPRESSED*/")) {
        return Ok(Err(
            table.problem(&format!("can't be read from the log while its column {column} is COMPRESSED"))
        ));
    }
    Ok(table.find_columns(&all, |it| &it.0).and_then(|found| {
        let spelled = table.columns.iter().zip(found).map(
            |(column, (name, kind, whole_kind, charset, bytes, extra))| {
                if extra.contains("VIRTUAL") {
                    return Err(format!("line {}: {name} is virtual, so the log may lack it", column.line));
                }
                let spelling = Spelling::of(kind, whole_kind, charset.as_deref(), bytes.unwrap_or(0));
                let described =
                    charset.as_ref().map_or(kind.clone(), |charset| format!("{kind} in {charset}"));
                Ok((name.clone(), spelling.ok_or_else(|| column.has_no_spelling(&described))?))
            },
        );
        spelled.collect()
    }))
}

fn find_cascades(sql: &mut Conn, file: &File, name: &Name, table: &Table) -> Found<Vec<Cascade>> {
    let (mut cascades, mut children, mut next) = (Vec::new(), vec![name.clone()], 0);
    while let Some(child) = children.get(next).cloned() {
        next += 1;
        let definition =
            match sql.query_first::<(String, Vec<u8>), _>(format!("SHOW CREATE TABLE {}", child.quoted())) {
                Err(Error::MySqlError(error)) if error.code == NO_SUCH_TABLE => continue,
                Err(Error::MySqlError(error)) if error.code == NOT_ALLOWED => {
                    let cause = "can be changed by foreign keys that this user may not see";
                    return Ok(Err(table.problem(&format!("{cause}. Run:\n  {}", child.grant(file)))));
                }
                shown => shown?.unwrap_or_default().1,
            };
        for key in FOREIGN_KEY.captures_iter(&String::from_utf8_lossy(&definition)) {
            let database = key.get(1).map_or(child.database.clone(), |it| unquoted(it.as_str()));
            let acts = |event| {
                ["CASCADE", "SET"].iter().any(|action| key[4].contains(&format!("ON {event} {action}")))
            };
            let cascade = Cascade {
                from: Name { database, table: unquoted(&key[2]) },
                on_delete: acts("DELETE"),
                on_update_of: key[3].split(", ").filter(|_| acts("UPDATE")).map(unquoted).collect(),
            };
            if acts("DELETE") || acts("UPDATE") {
                children.extend(Some(cascade.from.clone()).filter(|parent| !children.contains(parent)));
                cascades.push(cascade);
            }
        }
    }
    Ok(Ok(cascades))
}

impl Followed {
    pub fn find(sql: &mut Conn, file: &File, table: &Table, logs_cascades: bool) -> Found<Self> {
        let name = match find_name(sql, file, table)? {
            Ok(name) => name,
            Err(problem) => return Ok(Err(problem)),
        };
        let columns = find_columns(sql, &name, table)?;
        let cascades = if logs_cascades { Ok(Vec::new()) } else { find_cascades(sql, file, &name, table)? };
        Ok(columns.and_then(|columns| Ok(Self { name, columns, cascades: cascades? })))
    }
}
