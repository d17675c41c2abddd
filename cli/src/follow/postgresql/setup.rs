//! `--setup` and `--remove`. The publication's comment keeps what is needed to put the tables back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cacheguard_follow::file::File;

use super::catalog::{Catalog, Relation};
use super::connection::{Sql, config, literal, object_name};

/// An `ALTER TABLE` that waits for its lock holds up every query behind it.
const BRIEFLY: &str = "SET LOCAL lock_timeout = '500ms';";
const FIRST_WITH_GENERATED_COLUMNS: u32 = 180_000;

/// By each table's id: its earlier replica identity, and that one's index.
type Identities = BTreeMap<u32, (char, Option<u32>)>;

fn earlier_identities(catalog: &Catalog) -> Identities {
    let note = catalog.publication.as_ref().and_then(|publication| publication.note.as_deref());
    note.and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default()
}

fn run_together(sql: &mut Sql, statements: &[String], unreported: &str) -> Result<()> {
    let outcome = sql.run(&format!("{BRIEFLY}\n{}\n{unreported}", statements.join("\n")));
    outcome.map(drop).map_err(|error| match error.to_string().contains("lock timeout") {
        true => anyhow!("a table is in use by a long transaction. Nothing was changed; try again"),
        false => anyhow!("{error}. Nothing was changed. This needs a user who owns the tables, and may CREATE in the database"),
    })
}

/// It waits for the transactions that are open.
pub fn make_slot(sql: &mut Sql, name: &str) -> Result<()> {
    let statement = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
    sql.row_within(Duration::from_secs(86_400), &statement).map(drop)
}

pub fn drop_slot(sql: &mut Sql, name: &str) -> Result<()> {
    sql.run(&format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{name}'"
    ))
    .map(drop)
}

/// The statements that publish the tables. `identities` gets those that they change.
fn plan(file: &File, catalog: &Catalog, identities: &mut Identities) -> Result<Vec<String>, String> {
    let (name, has_generated) = (object_name(file), catalog.version >= FIRST_WITH_GENERATED_COLUMNS);
    let mut statements = Vec::from_iter(match &catalog.publication {
        // Or updates would fail in a table that has a generated column and a full identity.
        None if has_generated => {
            Some(format!("CREATE PUBLICATION {name} WITH (publish_generated_columns = stored);"))
        }
        None => Some(format!("CREATE PUBLICATION {name};")),
        Some(publication) if publication.is_whole => None,
        Some(_) => Some(format!(
            "ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);"
        )),
    });
    let mut add = |statement: String| (!statements.contains(&statement)).then(|| statements.push(statement));
    for (table, found) in file.tables.iter().zip(&catalog.tables) {
        let (relation, attributes) = Relation::check(found.as_ref(), table)?;
        let lacking = relation.lacking_identity(table, &attributes);
        let will_be_full = !lacking.is_empty() || relation.parts.iter().any(|part| part.identity == 'f');
        if will_be_full && relation.columns.iter().any(|column| column.generated == "v") {
            let cure = "Give it a unique index on the columns of its keys and tags, and REPLICA IDENTITY USING INDEX";
            return Err(table.problem(&format!(
                "has a virtual column, so with a full identity its updates would fail. {cure}"
            )));
        }
        for part in lacking {
            identities.entry(part.id).or_insert((part.identity, part.index));
            add(format!("ALTER TABLE {} REPLICA IDENTITY FULL;", part.name));
        }
        for part in relation.parts.iter().filter(|part| !part.is_partition) {
            match &part.membership {
                Some(membership) if membership.is_whole => continue,
                Some(_) => add(format!("ALTER PUBLICATION {name} DROP TABLE ONLY {};", part.name)),
                None => None,
            };
            add(format!("ALTER PUBLICATION {name} ADD TABLE ONLY {};", part.name));
        }
    }
    let is_wanted = |id| catalog.tables.iter().flatten().flat_map(|it| &it.parts).any(|part| part.id == id);
    for (_, member) in catalog.publication.iter().flat_map(|it| &it.members).filter(|(id, _)| !is_wanted(*id))
    {
        add(format!("ALTER PUBLICATION {name} DROP TABLE ONLY {member};"));
    }
    Ok(statements)
}

/// Gives the statements that it ran.
pub fn set_up(file: &File) -> Result<Vec<String>> {
    let (sql, name) = (&mut Sql::connect(config(file))?, object_name(file));
    let catalog = Catalog::read(sql, file)?;
    let mut identities = earlier_identities(&catalog);
    let mut statements = plan(file, &catalog, &mut identities).map_err(|problem| anyhow!(problem))?;
    if let Some(problem) = catalog.wrong_settings() {
        bail!(problem);
    }
    ensure!(
        catalog.slot.is_some() || catalog.free_slots > 0,
        "PostgreSQL has no free slot. Raise its limit, as with this, and restart it:\n  \
         ALTER SYSTEM SET max_replication_slots = 20;"
    );
    if !statements.is_empty() {
        let note = literal(&serde_json::to_string(&identities)?);
        run_together(sql, &statements, &format!("COMMENT ON PUBLICATION {name} IS {note};"))?;
    }
    // A slot can't read the log from before its publication.
    if catalog.publication.is_none() || catalog.slot.is_none_or(|slot| slot.kept_from.is_none()) {
        drop_slot(sql, &name)?;
        make_slot(sql, &name)
            .context("the tables are published, but the slot could not be made. Run this again")?;
        statements.push(format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput');"));
    }
    Ok(statements)
}

/// Gives the statements that it ran.
pub fn remove(file: &File) -> Result<Vec<String>> {
    let (sql, name) = (&mut Sql::connect(config(file))?, object_name(file));
    let catalog = Catalog::read(sql, file)?;
    ensure!(
        catalog.slot.as_ref().is_none_or(|slot| !slot.is_active),
        "the slot {name} is in use. Stop its follower first"
    );
    let mut statements =
        Vec::from_iter(catalog.publication.as_ref().map(|_| format!("DROP PUBLICATION {name};")));
    for (table, (identity, index)) in earlier_identities(&catalog) {
        let was = match (identity, index) {
            ('n', _) => "'NOTHING'".into(),
            ('i', Some(index)) => {
                format!("(SELECT 'USING INDEX ' || quote_ident(relname) FROM pg_class WHERE oid = {index})")
            }
            _ => "'DEFAULT'".into(),
        };
        // Another publication may have come to depend on the full identity.
        let statement = sql.run(&format!(
            "SELECT format('ALTER TABLE %s.%I REPLICA IDENTITY %s;', relnamespace::regnamespace, relname, coalesce({was}, 'DEFAULT'))
             FROM pg_class WHERE oid = {table} AND relreplident = 'f' AND NOT EXISTS (
                 SELECT FROM pg_publication_tables WHERE pubname <> '{name}' AND to_regclass(format('%I.%I', schemaname, tablename))
                     IN (SELECT {table}::oid::regclass UNION SELECT pg_partition_ancestors({table}::oid::regclass)))"
        ))?;
        statements.extend(Some(statement).filter(|it| !it.is_empty()));
    }
    run_together(sql, &statements, "")?;
    if catalog.slot.is_some() {
        drop_slot(sql, &name)?;
        statements.push(format!("SELECT pg_drop_replication_slot('{name}');"));
    }
    Ok(statements)
}
