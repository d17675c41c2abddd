//! What PostgreSQL is like, and whether it can be followed.

use anyhow::{Context, Result, ensure};
use cacheguard_follow::file::{File, Table};
use cacheguard_follow::fingerprint;
use serde::{Deserialize, Serialize};

use super::connection::{APPLICATION, Sql, literal, object_name};

pub const RUN_SETUP: &str = "Run cacheguard follow FILE --setup, as a user who owns the tables";
const SPELLED_KINDS: [&str; 13] = [
    "int2", "int4", "int8", "numeric", "text", "varchar", "bpchar", "citext", "enum", "uuid", "date", "bool",
    "bytea",
];

#[derive(Deserialize)]
pub struct Catalog {
    pub version: u32,
    wal_level: String,
    synchronous_standbys: String,
    slot_limit_mb: i64,
    pub free_slots: i64,
    /// `None` on a standby.
    pub end: Option<u64>,
    pub publication: Option<Publication>,
    pub slot: Option<Slot>,
    pub tables: Vec<Option<Relation>>,
}

#[derive(Deserialize)]
pub struct Publication {
    version: String,
    pub is_whole: bool,
    /// Each with its id, and its name as SQL.
    pub members: Vec<(u32, String)>,
    pub note: Option<String>,
}

#[derive(Deserialize)]
pub struct Slot {
    is_ours: bool,
    pub is_active: bool,
    /// `None` once it is lost.
    pub kept_from: Option<u64>,
    pub confirmed: Option<u64>,
}

#[derive(Deserialize, Serialize)]
pub struct Relation {
    pub columns: Vec<Attribute>,
    /// Itself, then its partitions or children.
    pub parts: Vec<Part>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Attribute {
    pub name: String,
    pub kind: String,
    pub generated: String,
    version: String,
}

#[derive(Deserialize, Serialize)]
pub struct Part {
    pub id: u32,
    /// As SQL.
    pub name: String,
    kind: char,
    is_logged: bool,
    pub is_partition: bool,
    /// While a partition is detached, its changes are not published.
    attachment: Option<String>,
    pub identity: char,
    pub index: Option<u32>,
    key: Vec<String>,
    pub membership: Option<Membership>,
}

#[derive(Deserialize, Serialize)]
pub struct Membership {
    id: u32,
    pub is_whole: bool,
}

impl Relation {
    /// The table's columns, unless it has a fault that no set-up mends.
    pub fn check<'a>(
        found: Option<&'a Self>,
        table: &Table,
    ) -> Result<(&'a Self, Vec<&'a Attribute>), String> {
        let relation = found.ok_or_else(|| {
            table.problem(
                "is not a table of this database. A name with capitals needs quotes, as in '\"Product\"'",
            )
        })?;
        for Part { name, kind, is_logged, key, .. } in &relation.parts {
            if !"rp".contains(*kind) {
                return Err(table.problem(&format!("can't be followed, since {name} is no ordinary table")));
            } else if !is_logged {
                return Err(
                    table.problem(&format!("is not in the log. Run:\n  ALTER TABLE {name} SET LOGGED;"))
                );
            } else if *kind == 'p' && key.is_empty() {
                let cause = "needs a primary key, or updates would fail in each partition that is added";
                return Err(
                    table.problem(&format!("{cause}. Run:\n  ALTER TABLE {name} ADD PRIMARY KEY (...);"))
                );
            }
        }
        let attributes = table.find_columns(&relation.columns, |it| &it.name)?;
        for (column, attribute) in table.columns.iter().zip(&attributes) {
            if !SPELLED_KINDS.contains(&&*attribute.kind) {
                return Err(column.has_no_spelling(&attribute.kind));
            } else if !attribute.generated.is_empty() {
                return Err(format!(
                    "line {}: {} is generated, so the log lacks it",
                    column.line, column.name
                ));
            }
        }
        Ok((relation, attributes))
    }

    /// The parts whose old rows lack a column. Without any identity, a published table can't even be updated.
    pub fn lacking_identity(&self, table: &Table, attributes: &[&Attribute]) -> Vec<&Part> {
        let needed = || {
            table.columns.iter().zip(attributes).filter(|(it, _)| it.needs_old_value).map(|(_, it)| &it.name)
        };
        let suffices = |Part { identity, key, .. }: &Part| match identity {
            'f' => true,
            'n' => false,
            _ => !key.is_empty() && needed().all(|name| key.contains(name)),
        };
        self.parts.iter().filter(|part| part.kind == 'r' && !suffices(part)).collect()
    }
}

impl Catalog {
    pub fn read(sql: &mut Sql, file: &File) -> Result<Self> {
        let (name, tables) =
            (object_name(file), file.tables.iter().map(|it| literal(&it.name)).collect::<Vec<_>>());
        let given = format!("WITH given (name, tables) AS (VALUES ('{name}', ARRAY[{}]))", tables.join(", "));
        let json = sql.run(&format!("{given}\n{}", include_str!("catalog.sql")));
        let catalog: Self =
            serde_json::from_str(&json.context("can't read the catalog of PostgreSQL 14 or later")?)?;
        ensure!(catalog.version >= 140_000, "it needs PostgreSQL 14 or later");
        ensure!(catalog.end.is_some(), "this PostgreSQL is a standby. Name the primary");
        ensure!(
            catalog.slot.as_ref().is_none_or(|slot| slot.is_ours),
            "the slot {name} is another database's. Give this follower a name of its own, with name = \"...\""
        );
        Ok(catalog)
    }

    pub fn slot_limit(&self) -> Option<u64> {
        u64::try_from(self.slot_limit_mb).ok().map(|mb| mb << 20)
    }

    /// Commits would wait for it, and it confirms nothing before readers see it.
    pub fn would_be_synchronous(&self) -> bool {
        let mut names = self.synchronous_standbys.split([',', '(', ')', ' ', '"']);
        names.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION))
    }

    pub fn wrong_settings(&self) -> Option<String> {
        let cures = [
            (self.wal_level != "logical", "wal_level = logical; -- then restart PostgreSQL"),
            (self.slot_limit().is_none(), "max_slot_wal_keep_size = '10GB'; -- or a slot can fill the disk"),
            (
                self.would_be_synchronous(),
                "synchronous_standby_names = 'your, standbys'; -- by name, or commits would wait for the follower",
            ),
        ];
        let needed = cures.iter().filter(|(is_needed, _)| *is_needed);
        let statements: String = needed.map(|(_, cure)| format!("  ALTER SYSTEM SET {cure}\n")).collect();
        (!statements.is_empty())
            .then(|| format!("PostgreSQL needs other settings. Run:\n{statements}  SELECT pg_reload_conf();"))
    }

    pub fn shape(&self, index: usize, table: &Table) -> Result<u64, String> {
        let (relation, attributes) = Relation::check(self.tables[index].as_ref(), table)?;
        if let Some(Part { name, .. }) = relation.lacking_identity(table, &attributes).first() {
            let cure = format!("{RUN_SETUP}, or:\n  ALTER TABLE {name} REPLICA IDENTITY FULL;");
            return Err(
                table.problem(&format!("has keys or tags whose old values are not in the log. {cure}"))
            );
        }
        let is_whole =
            relation.parts.iter().all(|part| part.membership.as_ref().is_some_and(|it| it.is_whole));
        let publication = self.publication.as_ref().filter(|it| it.is_whole && is_whole);
        let publication =
            publication.ok_or_else(|| table.problem(&format!("is not published. {RUN_SETUP}")))?;
        Ok(fingerprint(&serde_json::json!([publication.version, relation]).to_string()))
    }
}
