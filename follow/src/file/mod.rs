//! The follower's file.

pub mod database;
mod table;
mod template;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cacheguard_core::syntax::values;
use cacheguard_core::tags::label::MAX_TAG_BYTES;
use serde::Deserialize;
use toml::Spanned;

use crate::fingerprint;
use database::Database;
pub use table::{Column, Gate, Table};
use template::escaped;
pub use template::{Template, as_uuid};

/// So that a pattern made of it, with every character escaped, is one that `CACHE.VOID` takes.
const LONGEST_NAME: usize = 500;
/// With `cacheguard_` before it, it must fit a slot's name.
const LONGEST_FOLLOWER_NAME: usize = 52;
const LONGEST_DURATION: Duration = Duration::from_secs(3600);

type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    database: Option<Text>,
    name: Option<Text>,
    lag: Option<Text>,
    rewind: Option<Text>,
    #[serde(default)]
    table: Vec<WrittenTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTable {
    name: Text,
    #[serde(default)]
    keys: Vec<Text>,
    #[serde(default)]
    tags: Vec<Text>,
    #[serde(default)]
    clear: Vec<Text>,
    gate: Option<WrittenGate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenGate {
    key: Text,
    item: Text,
}

pub struct File {
    pub database: Database,
    /// Followers with one name take turns.
    pub name: String,
    /// How far the database's replicas can be behind.
    pub lag: Duration,
    /// How far back it must be able to go.
    pub rewind: Duration,
    pub tables: Vec<Table>,
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        self.0.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1
    }

    fn mistake(&self, text: &Text, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("line {}: {cause}", self.line(text.span()))
    }

    fn require(&self, holds: bool, text: &Text, cause: &str) -> Result<()> {
        holds.then_some(()).ok_or_else(|| self.mistake(text, format!("{:?}: {cause}", text.get_ref())))
    }

    fn name<'a>(&self, text: &'a Text) -> Result<&'a str> {
        let name = text.get_ref();
        if name.len() > LONGEST_NAME {
            return Err(self.mistake(text, format!("a name may have at most {LONGEST_NAME} bytes")));
        }
        self.require(!name.trim().is_empty(), text, "it is empty")?;
        self.require(
            name.trim() == name,
            text,
            "it starts or ends with a space, which would be part of the name",
        )?;
        Ok(name)
    }

    fn template(&self, text: &Text, columns: &mut Vec<Column>, needs_old_value: bool) -> Result<Template> {
        let index_of = |name: &str| {
            columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
                columns.push(Column { name: name.into(), line: self.line(text.span()), needs_old_value });
                columns.len() - 1
            })
        };
        Template::parse(self.name(text)?, index_of)
            .map_err(|cause| self.mistake(text, format!("{:?}: {cause}", text.get_ref())))
    }

    fn gate(&self, WrittenGate { key, item }: &WrittenGate, columns: &mut Vec<Column>) -> Result<Gate> {
        let name = self.template(key, &mut Vec::new(), false)?;
        self.require(name.is_constant(), key, "a gate's key can have no column. Write {{ and }} for braces")?;
        let template = self.template(item, columns, false)?;
        self.require(!template.is_constant(), item, "a gate's item needs a column, as in {id}")?;
        Ok(Gate { key: name.start().into(), item: template })
    }

    fn table(&self, written: &WrittenTable) -> Result<Table> {
        let WrittenTable { name, clear, .. } = written;
        let (mut columns, mut cleared_keys) = (Vec::new(), Vec::new());
        let mut templates = |all: &[Text]| {
            all.iter().map(|it| self.template(it, &mut columns, true)).collect::<Result<Vec<_>>>()
        };
        let (keys, tags) = (templates(&written.keys)?, templates(&written.tags)?);
        let gate = written.gate.as_ref().map(|gate| self.gate(gate, &mut columns)).transpose()?;
        self.require(!name.get_ref().trim().is_empty(), name, "it is empty")?;
        self.require(keys.len() + tags.len() > 0 || gate.is_some(), name, "it needs keys, tags or a gate")?;
        for prefix in clear {
            let text = prefix.get_ref();
            self.require(!text.trim_matches(['*', ' ']).is_empty(), prefix, "it would clear every key")?;
            self.require(!text.contains('*'), prefix, "clear takes the start of keys, without a *")?;
            let start = self.template(prefix, &mut Vec::new(), false)?;
            self.require(start.is_constant(), prefix, "clear takes no column. Write {{ and }} for braces")?;
            cleared_keys.push(escaped(start.start()) + "*");
        }
        for (key, text) in keys.iter().zip(&written.keys) {
            let has_start = !key.start().is_empty();
            let cause = "it has no fixed start, so a gap would clear every key. Give the table a clear";
            self.require(has_start || !clear.is_empty(), text, cause)?;
            cleared_keys.extend(has_start.then(|| key.pattern()));
        }
        for (tag, text) in tags.iter().zip(&written.tags) {
            self.require(tag.start().len() <= MAX_TAG_BYTES, text, "it is too long for a tag")?;
        }
        let cleared_tags =
            tags.iter().filter(|it| clear.is_empty() && !it.is_constant()).map(Template::pattern);
        let texts = [&written.keys, &written.tags, clear]
            .map(|all| all.iter().map(Text::get_ref).collect::<Vec<_>>());
        let of_gate = written.gate.as_ref().map(|gate| [gate.key.get_ref(), gate.item.get_ref()]);
        Ok(Table {
            name: name.get_ref().trim().into(),
            line: self.line(name.span()),
            rules: fingerprint(&serde_json::to_string(&(name.get_ref(), texts, of_gate))?),
            cleared_tags: cleared_tags.collect(),
            cleared_keys,
            columns,
            keys,
            tags,
            gate,
        })
    }

    fn duration(&self, name: &str, text: Option<&Text>) -> Result<Option<Duration>> {
        let Some(text) = text else { return Ok(None) };
        let written = text.get_ref().replace(' ', "");
        let ms =
            values::duration(name, written.as_bytes()).ok().filter(|_| !written.ends_with(char::is_numeric));
        let duration = ms.map(|ms| Duration::from_millis(ms.0 as u64)).filter(|it| *it <= LONGEST_DURATION);
        self.require(duration.is_some(), text, "it must be a time of at most 1h, such as 500ms, 2s or 5m")?;
        Ok(duration)
    }

    fn follower_name(&self, given: Option<&Text>, database: &Database) -> Result<String> {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let tidied = |name: &str| name.trim().to_lowercase().replace(|it| !is_allowed(it), "_");
        let Some(text) = given else {
            return Ok(tidied(&database.name).chars().take(LONGEST_FOLLOWER_NAME).collect());
        };
        let name = text.get_ref().trim();
        let is_fit = (1..=LONGEST_FOLLOWER_NAME).contains(&name.len()) && name.chars().all(is_allowed);
        self.require(
            is_fit,
            text,
            &format!("it must be up to {LONGEST_FOLLOWER_NAME} letters, digits and _"),
        )?;
        Ok(tidied(name))
    }
}

impl File {
    /// `url` takes the place of the file's own.
    pub fn parse(text: &str, url: Option<&str>) -> Result<Self> {
        let reader = Reader(text);
        // The library's whole message would show the line, and this part of it can quote a value. Either may be the URL.
        let written: Written = toml::from_str(text).map_err(|error| {
            let cause =
                Some(error.message()).filter(|it| !it.contains("://")).unwrap_or("a URL can't stand here");
            anyhow!("line {}: {cause}", reader.line(error.span().unwrap_or_default()))
        })?;
        let database = match (url, &written.database) {
            (Some(url), _) => Database::parse(url).context("CACHEGUARD_DATABASE_URL")?,
            (None, Some(url)) => {
                Database::parse(url.get_ref()).map_err(|cause| reader.mistake(url, cause))?
            }
            (None, None) => anyhow::bail!(
                "it names no database. Start it with database = \"postgresql://user@host/name\", \
                 or set CACHEGUARD_DATABASE_URL"
            ),
        };
        anyhow::ensure!(!written.table.is_empty(), "it has no [[table]]");
        Ok(Self {
            name: reader.follower_name(written.name.as_ref(), &database)?,
            lag: reader.duration("lag", written.lag.as_ref())?.unwrap_or_default(),
            rewind: reader.duration("rewind", written.rewind.as_ref())?.unwrap_or(Duration::from_secs(60)),
            tables: written.table.iter().map(|table| reader.table(table)).collect::<Result<_>>()?,
            database,
        })
    }

    pub fn rules(&self) -> u64 {
        self.tables.iter().fold(0, |sum, table| table.rules.wrapping_add(sum))
    }

    /// A template or a prefix may match such a key by chance.
    pub fn spares(&self, key: &[u8]) -> bool {
        key.starts_with(b"cacheguard:follow")
            || self
                .tables
                .iter()
                .any(|table| table.gate.as_ref().is_some_and(|gate| gate.key.as_bytes() == key))
    }
}
