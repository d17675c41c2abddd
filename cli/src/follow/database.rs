//! Either kind of database, as a source of changes.

use anyhow::{Result, bail};
use cacheguard_follow::file::File;
use cacheguard_follow::file::database::Kind;
use cacheguard_follow::source::Source;

use super::{mysql, postgresql};

pub fn connect(file: &File) -> Result<Box<dyn Source + '_>> {
    Ok(match file.database.kind {
        Kind::PostgreSql => Box::new(postgresql::PostgreSql::connect(file)?),
        Kind::MySql => Box::new(mysql::MySql::connect(file)?),
    })
}

/// Gives the identity of the server.
pub fn require_set_up(file: &File) -> Result<String> {
    let survey = connect(file)?.survey()?;
    match survey.first_problem() {
        Some(problem) => bail!("{problem}"),
        None => Ok(survey.server),
    }
}
