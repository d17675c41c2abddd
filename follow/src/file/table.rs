//! What a table's rows are called in the cache.

use super::template::Template;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// Where it is first named.
    pub line: usize,
    /// It is in a key or a tag, and not only in the gate's item.
    pub needs_old_value: bool,
}

#[derive(Clone, Debug)]
pub struct Gate {
    pub key: String,
    pub item: Template,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub line: usize,
    /// Those that its templates name.
    pub columns: Vec<Column>,
    pub keys: Vec<Template>,
    pub tags: Vec<Template>,
    pub gate: Option<Gate>,
    /// The patterns of the keys that a gap clears.
    pub cleared_keys: Vec<String>,
    /// The same for tags, if the file doesn't say which keys carry them.
    pub cleared_tags: Vec<String>,
    /// A fingerprint of its part of the file.
    pub rules: u64,
}

impl Table {
    pub fn problem(&self, what: &str) -> String {
        format!("line {}: {} {what}", self.line, self.name)
    }

    /// Finds each of its columns among the database's. Letter case counts only where two names differ in nothing else.
    pub fn find_columns<'a, C>(&self, all: &'a [C], name_of: fn(&C) -> &str) -> Result<Vec<&'a C>, String> {
        let find = |Column { name, line, .. }: &Column| {
            let alike: Vec<_> =
                all.iter().filter(|it| name_of(it).to_lowercase() == name.to_lowercase()).collect();
            let found = alike.iter().find(|it| alike.len() == 1 || name_of(it) == name).copied();
            found.ok_or_else(|| {
                let names = all.iter().map(name_of).collect::<Vec<_>>().join(", ");
                format!("line {line}: {} has no column {name}. Its columns are {names}", self.name)
            })
        };
        self.columns.iter().map(find).collect()
    }
}

impl Column {
    pub fn has_no_spelling(&self, kind: &str) -> String {
        let Self { name, line, .. } = self;
        format!(
            "line {line}: applications spell the type of {name}, {kind}, in many ways, so no key can be made of it. \
             Tag such keys with the row's id"
        )
    }
}
