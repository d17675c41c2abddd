//! A name with columns in it, such as `products::{id}`.

use crate::source::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spelling {
    AsItIs,
    Hex,
    Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    /// By its index in a row.
    Column(usize, Spelling),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Part>);

/// From 16 bytes or 32 digits. Anything else stays as it is.
pub fn as_uuid(value: &[u8]) -> Vec<u8> {
    let digits = match value.len() {
        16 => const_hex::encode(value).into_bytes(),
        32 => value.to_ascii_lowercase(),
        _ => return value.into(),
    };
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join(&b'-')
}

impl Spelling {
    fn spell(self, value: &[u8]) -> Vec<u8> {
        match self {
            Self::AsItIs => value.into(),
            Self::Hex => const_hex::encode(value).into(),
            Self::Uuid => as_uuid(value),
        }
    }
}

/// In the syntax of `SCAN`.
pub fn escaped(text: &str) -> String {
    text.chars().flat_map(|it| r"\*?[]".contains(it).then_some('\\').into_iter().chain([it])).collect()
}

impl Template {
    /// `index_of` gives a column's index in a row.
    pub fn parse(mut rest: &str, mut index_of: impl FnMut(&str) -> usize) -> Result<Self, &'static str> {
        let (mut parts, mut text) = (Vec::new(), String::new());
        while let Some(at) = rest.find(['{', '}']) {
            text.push_str(&rest[..at]);
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                text.push_str(brace);
                rest = after;
                continue;
            }
            let inside = after.split_once('}').filter(|(inside, _)| brace == "{" && !inside.contains('{'));
            let (inside, after) = inside.ok_or("it has a lone brace. Write {{ or }} for one")?;
            let (column, spelling) = inside.split_once(':').unwrap_or((inside, ""));
            let spelling = match &*spelling.trim().to_lowercase() {
                "" => Spelling::AsItIs,
                "hex" => Spelling::Hex,
                "uuid" => Spelling::Uuid,
                _ => return Err("only :uuid or :hex may follow a column"),
            };
            if column.trim().is_empty() {
                return Err("it has {} without a column's name");
            }
            parts.extend([
                Part::Text(std::mem::take(&mut text)),
                Part::Column(index_of(column.trim()), spelling),
            ]);
            rest = after;
        }
        parts.push(Part::Text(text + rest));
        Ok(Self(parts))
    }

    /// `None` if one of its columns is null.
    pub fn fill(&self, row: &Row) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => name.extend(text.as_bytes()),
                Part::Column(index, spelling) => name.extend(spelling.spell(row[*index].as_ref()?)),
            }
        }
        Some(name)
    }

    pub fn start(&self) -> &str {
        match self.0.first() {
            Some(Part::Text(text)) => text,
            _ => "",
        }
    }

    pub fn is_constant(&self) -> bool {
        self.0.len() == 1
    }

    /// It matches every name that this can give.
    pub fn pattern(&self) -> String {
        let piece = |part: &Part| match part {
            Part::Text(text) => escaped(text),
            Part::Column(..) => "*".into(),
        };
        self.0.iter().map(piece).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(template: &str, value: Option<&[u8]>) -> Option<String> {
        let name = Template::parse(template, |_| 0).unwrap().fill(&vec![value.map(Vec::from)])?;
        Some(String::from_utf8(name).unwrap())
    }

    #[test]
    fn a_value_stays_text_and_a_null_gives_no_name() {
        assert_eq!(fill("a:{{{ id }}}:{id}", Some(b"{id} *\r\n")).unwrap(), "a:{{id} *\r\n}:{id} *\r\n");
        assert_eq!([fill("a:{id}", None), fill("all", None)], [None, Some("all".into())]);
    }

    #[test]
    fn bytes_can_be_spelled_as_hex_or_as_a_uuid() {
        let uuid = "00010203-0405-0607-0809-0a0b0c0d0e0f";
        for stored in [(0..16).collect(), uuid.replace('-', "").to_uppercase().into_bytes(), uuid.into()] {
            assert_eq!(fill("{id:UUID}", Some(&stored)).unwrap(), uuid);
        }
        assert_eq!(fill("{id: hex}", Some(&[0, 255])).unwrap(), "00ff");
    }

    #[test]
    fn its_pattern_takes_its_text_literally() {
        assert_eq!(Template::parse("a[*]:{id}:b?", |_| 0).unwrap().pattern(), r"a\[\*\]:*:b\?");
    }

    #[test]
    fn a_mistake_is_named() {
        for (template, cause) in [
            ("a{id", "lone"),
            ("a}", "lone"),
            ("{a{b}", "lone"),
            ("{{id}", "lone"),
            ("{ }", "name"),
            ("{a:x}", ":hex"),
        ] {
            assert!(Template::parse(template, |_| 0).unwrap_err().contains(cause), "{template}");
        }
    }
}
