//! A value in the log, as a client would have been given it.

use mysql::Value;

#[derive(Clone, Copy, Debug)]
pub enum Spelling {
    /// The log's own word on the sign is not to be trusted.
    Integer {
        bits: u32,
        is_signed: bool,
    },
    Text {
        is_latin1: bool,
    },
    /// The log drops the zeros at its end.
    Binary {
        length: usize,
    },
    Uuid,
    /// The log has its number.
    Enum {
        is_latin1: bool,
    },
    Date,
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    [bytes, &vec![0; length.saturating_sub(bytes.len())]].concat()
}

fn text(bytes: &[u8], is_latin1: bool) -> Vec<u8> {
    match is_latin1 {
        true => encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.as_bytes().into(),
        false => bytes.into(),
    }
}

impl Spelling {
    /// From what `information_schema.columns` says.
    pub fn of(kind: &str, whole_kind: &str, charset: Option<&str>, bytes: u64) -> Option<Self> {
        let is_latin1 = charset == Some("latin1");
        if charset.is_some_and(|it| !["latin1", "ascii", "binary"].contains(&it) && !it.starts_with("utf8")) {
            return None;
        }
        let integer = |bits| Self::Integer { bits, is_signed: !whole_kind.contains("unsigned") };
        Some(match kind {
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "char" | "varchar" | "varbinary" | "decimal" => Self::Text { is_latin1 },
            _ if kind.ends_with("text") || kind.ends_with("blob") => Self::Text { is_latin1 },
            "binary" => Self::Binary { length: bytes as usize },
            "uuid" => Self::Uuid,
            "enum" => Self::Enum { is_latin1 },
            "date" => Self::Date,
            _ => return None,
        })
    }

    /// `None` if the value is of another type, as it is before an `ALTER TABLE`. `labels` are an enum's.
    pub fn spell(self, value: &Value, labels: &[Vec<u8>]) -> Option<Vec<u8>> {
        let integer = |number: u64, bits: u32, is_signed| match (number << (64 - bits), is_signed) {
            (high, true) => (high as i64 >> (64 - bits)).to_string(),
            (high, false) => (high >> (64 - bits)).to_string(),
        };
        Some(match (self, value) {
            (Self::Integer { bits, is_signed }, Value::Int(number)) => {
                integer(*number as u64, bits, is_signed).into()
            }
            (Self::Integer { bits, is_signed }, Value::UInt(number)) => {
                integer(*number, bits, is_signed).into()
            }
            (Self::Text { is_latin1 }, Value::Bytes(bytes)) => text(bytes, is_latin1),
            (Self::Binary { length }, Value::Bytes(bytes)) => padded(bytes, length),
            (Self::Uuid, Value::Bytes(bytes)) => cacheguard_follow::file::as_uuid(&padded(bytes, 16)),
            (Self::Enum { .. }, Value::Int(0)) => Vec::new(),
            (Self::Enum { is_latin1 }, Value::Int(number)) => {
                text(labels.get(*number as usize - 1)?, is_latin1)
            }
            (Self::Date, Value::Date(year, month, day, ..)) => {
                format!("{year:04}-{month:02}-{day:02}").into()
            }
            _ => return None,
        })
    }
}
