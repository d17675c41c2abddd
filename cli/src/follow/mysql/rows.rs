//! The changes in an event of rows.

use std::cell::LazyCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cacheguard_follow::source::{Event, Row};
use mysql::Value;
use mysql::binlog::events::{OptionalMetadataField, RowsEventData, TableMapEvent};
use mysql::binlog::value::BinlogValue;
use mysql::consts::ColumnType;
use mysql_common::io::ParseBuf;

use super::schema::{Cascade, Followed};

struct Column<'a> {
    name: Vec<u8>,
    kind: ColumnType,
    metadata: &'a [u8],
    /// An enum's.
    labels: Vec<Vec<u8>>,
}

type Image<'a> = Vec<BinlogValue<'a>>;

/// The library's own rows describe every column anew for each of them, which takes most of a follower's time.
struct Rows<'a> {
    columns: Vec<Column<'a>>,
    /// Before and after each change.
    images: Vec<[Option<Image<'a>>; 2]>,
}

fn columns<'a>(map: &'a TableMapEvent<'a>) -> Option<Vec<Column<'a>>> {
    let (mut names, mut enums) = (Vec::new(), Vec::new());
    for field in map.iter_optional_meta().map_while(Result::ok) {
        match field {
            OptionalMetadataField::ColumnName(all) => {
                names.extend(all.iter_names().map_while(Result::ok).map(|it| it.name_raw().to_vec()));
            }
            OptionalMetadataField::EnumStrValue(all) => {
                let all = all.iter_values().map_while(Result::ok);
                enums.extend(all.map(|one| one.values().iter().map(|it| it.value_raw().to_vec()).collect()));
            }
            _ => {}
        }
    }
    let (mut names, mut enums) = (names.into_iter(), enums.into_iter());
    let column = |index| {
        let kind = map.get_column_type(index).ok()??;
        let labels = if kind == ColumnType::MYSQL_TYPE_ENUM { enums.next()? } else { Vec::new() };
        Some(Column {
            name: names.next()?,
            kind,
            metadata: map.get_column_metadata(index).unwrap_or(&[]),
            labels,
        })
    };
    (0..map.columns_count() as usize).map(column).collect()
}

fn image<'a>(columns: &[Column<'a>], data: &mut ParseBuf<'a>) -> Option<Image<'a>> {
    let nulls = data.checked_eat(columns.len().div_ceil(8))?;
    let value = |(index, column): (usize, &Column<'a>)| match nulls[index / 8] >> (index % 8) & 1 {
        1 => Some(BinlogValue::Value(Value::NULL)),
        _ => data.parse((column.kind, column.metadata, false, false)).ok(),
    };
    columns.iter().enumerate().map(value).collect()
}

impl<'a> Rows<'a> {
    /// `None` unless each image has every column, and can be read.
    fn read(map: &'a TableMapEvent<'a>, event: &'a RowsEventData<'a>) -> Option<Self> {
        let (columns, mut data, mut images) = (columns(map)?, ParseBuf(event.rows_data()), Vec::new());
        let present = [event.columns_before_image(), event.columns_after_image()];
        let is_partial = matches!(event, RowsEventData::PartialUpdateRowsEvent(_));
        if is_partial || present.iter().flatten().any(|bits| bits.count_ones() != columns.len()) {
            return None;
        }
        while !data.is_empty() {
            let mut next =
                |is_there: bool| if is_there { image(&columns, &mut data).map(Some) } else { Some(None) };
            images.push([next(present[0].is_some())?, next(present[1].is_some())?]);
        }
        Some(Self { columns, images })
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name.as_bytes())
    }

    /// `None` if the table was not yet as it is now.
    fn changes(&self, table: usize, followed: &Followed) -> Option<Vec<Event>> {
        let wanted = followed.columns.iter().map(|(name, spelling)| Some((self.position(name)?, spelling)));
        let wanted: Vec<_> = wanted.collect::<Option<_>>()?;
        let row = |image: &Image| -> Option<Row> {
            let values = wanted.iter().map(|(index, spelling)| match &image[*index] {
                BinlogValue::Value(Value::NULL) => Some(None),
                BinlogValue::Value(value) => spelling.spell(value, &self.columns[*index].labels).map(Some),
                _ => None,
            });
            values.collect()
        };
        let row = |image: &Option<Image>| image.as_ref().map_or(Some(None), |it| row(it).map(Some));
        self.images
            .iter()
            .map(|[old, new]| Some(Event::Changed { table, old: row(old)?, new: row(new)? }))
            .collect()
    }

    fn may_cascade(&self, cascade: &Cascade) -> bool {
        self.images.iter().any(|images| match images {
            [None, _] => false,
            [Some(_), None] => cascade.on_delete,
            [Some(old), Some(new)] => cascade
                .on_update_of
                .iter()
                .any(|name| self.position(name).is_none_or(|it| old[it] != new[it])),
        })
    }
}

/// `tables` are by their index in the file.
pub fn events(tables: &[Option<Followed>], map: &TableMapEvent, event: &RowsEventData) -> Vec<Event> {
    let (database, name) = (map.database_name(), map.table_name());
    // The library can panic at a value that it doesn't expect.
    let rows = LazyCell::new(|| catch_unwind(AssertUnwindSafe(|| Rows::read(map, event))).ok().flatten());
    let mut events = Vec::new();
    for (table, followed) in tables.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?))) {
        let gap = |cause| Event::Gap { table: Some(table), cause };
        let mut of_this = followed.cascades.iter().filter(|cascade| cascade.from.is(&database, &name));
        if of_this.any(|cascade| rows.as_ref().is_none_or(|rows| rows.may_cascade(cascade))) {
            events.push(gap("a foreign key may have changed it, which the log doesn't show"));
        }
        if followed.name.is(&database, &name) {
            let changes = rows.as_ref().and_then(|rows| rows.changes(table, followed));
            events.extend(
                changes.unwrap_or_else(|| vec![gap("a row in the log lacks a column, or can't be read")]),
            );
        }
    }
    events
}
