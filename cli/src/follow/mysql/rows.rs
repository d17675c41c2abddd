//! The changes in an event of rows.

use mysql::Value;
use mysql::binlog::events::{OptionalMetadataField, RowsEventData, TableMapEvent};
use mysql::binlog::row::BinlogRow;
use mysql::binlog::value::BinlogValue;
use mysql::consts::ColumnType;

use cacheguard_follow::source::{Event, Row};

use super::schema::{Cascade, Followed};

/// For each of the table's enums, its labels.
type Labels = Vec<Vec<Vec<u8>>>;
type Images = (Option<BinlogRow>, Option<BinlogRow>);

fn labels(map: &TableMapEvent) -> Labels {
    let mut labels = Vec::new();
    for field in map.iter_optional_meta().map_while(Result::ok) {
        if let OptionalMetadataField::EnumStrValue(enums) = field {
            let enums = enums.iter_values().map_while(Result::ok);
            labels.extend(enums.map(|one| one.values().iter().map(|it| it.value_raw().to_vec()).collect()));
        }
    }
    labels
}

fn position(image: &BinlogRow, name: &str) -> Option<usize> {
    image.columns_ref().iter().position(|column| column.name_ref() == name.as_bytes())
}

/// `None` if the image lacks a column.
fn row(followed: &Followed, map: &TableMapEvent, labels: &Labels, image: &BinlogRow) -> Option<Row> {
    if image.len() as u64 != map.columns_count() {
        return None;
    }
    let values = followed.columns.iter().map(|(name, spelling)| {
        let index = position(image, name)?;
        let enums =
            image.columns_ref()[..index].iter().filter(|it| it.column_type() == ColumnType::MYSQL_TYPE_ENUM);
        match image.as_ref(index)? {
            BinlogValue::Value(Value::NULL) => Some(None),
            BinlogValue::Value(value) => {
                spelling.spell(value, labels.get(enums.count()).map_or(&[], |it| it)).map(Some)
            }
            _ => None,
        }
    });
    values.collect()
}

fn cascades(cascade: &Cascade, images: &Images) -> bool {
    match images {
        (None, _) => false,
        (Some(_), None) => cascade.on_delete,
        (Some(old), Some(new)) => cascade.on_update_of.iter().any(|name| {
            let indexes = position(old, name).zip(position(new, name));
            indexes.is_none_or(|(before, after)| old.as_ref(before) != new.as_ref(after))
        }),
    }
}

/// `tables` are by their index in the file.
pub fn events(tables: &[Option<Followed>], map: &TableMapEvent, rows: &RowsEventData) -> Vec<Event> {
    let (database, name) = (map.database_name(), map.table_name());
    // The library can panic at a value that it doesn't expect, and a restart would meet that value again.
    let read = || rows.rows(map).collect::<Result<Vec<Images>, _>>().ok();
    let images = std::cell::LazyCell::new(|| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).ok().flatten()
    });
    let mut events = Vec::new();
    for (table, followed) in tables.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?))) {
        let gap = |cause| Event::Gap { table: Some(table), cause };
        let mut of_this = followed.cascades.iter().filter(|cascade| cascade.from.is(&database, &name));
        if of_this.any(|cascade| images.as_ref().is_none_or(|all| all.iter().any(|it| cascades(cascade, it))))
        {
            events.push(gap("a foreign key may have changed it, which the log doesn't show"));
        }
        if followed.name.is(&database, &name) {
            let labels = labels(map);
            let row = |image: &Option<_>| {
                image.as_ref().map_or(Some(None), |it| row(followed, map, &labels, it).map(Some))
            };
            let change = |(old, new): &Images| Some(Event::Changed { table, old: row(old)?, new: row(new)? });
            let changes: Option<Vec<_>> = images.as_ref().and_then(|all| all.iter().map(change).collect());
            events.extend(
                changes.unwrap_or_else(|| vec![gap("a row in the log lacks a column, or can't be read")]),
            );
        }
    }
    events
}
