//! Writes rows to a Parquet file, a bounded group of them at a time.

use std::fs::File;
use std::sync::Arc;

use foldhash::HashMap;
use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

/// A group of rows is written when it takes about this much memory.
const GROUP_BYTES: usize = 32 << 20;
/// It changes only if a column's meaning does.
const SCHEMA_VERSION: &str = "1";

/// One column of the file, or the keys or the values of a map.
#[derive(Default)]
struct Leaf {
    numbers: Vec<i64>,
    flags: Vec<bool>,
    texts: Vec<ByteArray>,
    /// Parquet's definition and repetition levels.
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

#[derive(Default)]
pub struct RowGroup {
    leaves: Vec<Leaf>,
    /// Rows share the memory of equal texts.
    texts: HashMap<Box<str>, ByteArray>,
    bytes: usize,
}

pub trait Value {
    fn push(self, group: &mut RowGroup, leaf: usize);
}

impl Value for i64 {
    fn push(self, group: &mut RowGroup, leaf: usize) {
        group.leaves[leaf].numbers.push(self);
        group.bytes += size_of::<i64>();
    }
}

/// Spark has no unsigned type.
impl Value for u64 {
    fn push(self, group: &mut RowGroup, leaf: usize) {
        i64::try_from(self).unwrap_or(i64::MAX).push(group, leaf);
    }
}

impl Value for bool {
    fn push(self, group: &mut RowGroup, leaf: usize) {
        group.leaves[leaf].flags.push(self);
    }
}

impl Value for std::borrow::Cow<'_, str> {
    fn push(self, group: &mut RowGroup, leaf: usize) {
        self.as_ref().push(group, leaf);
    }
}

impl Value for &str {
    fn push(self, group: &mut RowGroup, leaf: usize) {
        let texts = &mut group.leaves[leaf].texts;
        let known = texts.last().filter(|last| last.data() == self.as_bytes());
        let text = known.or_else(|| group.texts.get(self)).cloned().unwrap_or_else(|| {
            group.bytes += 2 * self.len() + 4 * size_of::<ByteArray>();
            group.texts.entry(self.into()).or_insert(self.into()).clone()
        });
        texts.push(text);
        group.bytes += size_of::<ByteArray>();
    }
}

/// Takes one row's values, in the order of the schema.
pub struct RowWriter<'a> {
    group: &'a mut RowGroup,
    leaf: usize,
}

impl RowWriter<'_> {
    pub fn required(&mut self, value: impl Value) -> &mut Self {
        value.push(self.group, self.leaf);
        self.leaf += 1;
        self
    }

    pub fn optional(&mut self, value: Option<impl Value>) -> &mut Self {
        self.group.leaves[self.leaf].defined.push(value.is_some().into());
        self.group.bytes += size_of::<i16>();
        value.into_iter().for_each(|value| value.push(self.group, self.leaf));
        self.leaf += 1;
        self
    }

    /// The keys must differ.
    pub fn map(&mut self, entries: impl IntoIterator<Item = (impl Value, impl Value)>) -> &mut Self {
        let mut count = 0;
        for (key, value) in entries {
            key.push(self.group, self.leaf);
            value.push(self.group, self.leaf + 1);
            count += 1;
        }
        self.end_repeated(2, count)
    }

    pub fn list(&mut self, values: impl ExactSizeIterator<Item = impl Value>) -> &mut Self {
        let count = values.len();
        values.for_each(|value| value.push(self.group, self.leaf));
        self.end_repeated(1, count)
    }

    fn end_repeated(&mut self, leaves: usize, count: usize) -> &mut Self {
        for leaf in &mut self.group.leaves[self.leaf..self.leaf + leaves] {
            leaf.defined.extend(std::iter::repeat_n(i16::from(count > 0), count.max(1)));
            leaf.repeated.extend((0..count.max(1)).map(|entry| i16::from(entry > 0)));
        }
        self.group.bytes += 2 * leaves * size_of::<i16>() * count.max(1);
        self.leaf += leaves;
        self
    }
}

pub struct ParquetTable {
    writer: SerializedFileWriter<File>,
    group: RowGroup,
    rows: u64,
}

impl ParquetTable {
    /// `columns` are in Parquet's schema language.
    pub fn new(file: File, columns: &str) -> Result<Self> {
        let version = KeyValue::new("funcmon.schema".into(), SCHEMA_VERSION.to_owned());
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(64 << 10)
            .set_key_value_metadata(Some(vec![version]));
        let schema = parse_message_type(&format!("message funcmon {{ {columns} }}"))?;
        let writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
        Ok(Self { writer, group: RowGroup::default(), rows: 0 })
    }

    pub fn add(&mut self, fill: impl FnOnce(&mut RowWriter<'_>)) -> Result<()> {
        let leaves = self.writer.schema_descr().num_columns();
        self.group.leaves.resize_with(leaves, Leaf::default);
        let mut row = RowWriter { group: &mut self.group, leaf: 0 };
        fill(&mut row);
        debug_assert_eq!(row.leaf, leaves);
        self.rows += 1;
        if self.group.bytes >= GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    /// Gives the number of rows.
    pub fn finish(mut self) -> Result<u64> {
        if !self.group.leaves.is_empty() {
            self.write_group()?;
        }
        self.writer.finish()?;
        // A network file system may report a full disk only when a descriptor is closed.
        nix::unistd::close(self.writer.inner().try_clone()?).map_err(std::io::Error::from)?;
        Ok(self.rows)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut writer = self.writer.next_row_group()?;
        for leaf in std::mem::take(&mut self.group).leaves {
            if let Some(column) = writer.next_column()? {
                leaf.write(column)?;
            }
        }
        writer.close().map(drop)
    }
}

impl Leaf {
    fn write(&self, mut column: SerializedColumnWriter<'_>) -> Result<()> {
        use parquet::column::writer::ColumnWriter::{BoolColumnWriter, Int64ColumnWriter};
        let [defined, repeated] =
            [&self.defined, &self.repeated].map(|levels| (!levels.is_empty()).then_some(&levels[..]));
        match column.untyped() {
            Int64ColumnWriter(_) => column.typed::<Int64Type>().write_batch(&self.numbers, defined, repeated),
            BoolColumnWriter(_) => column.typed::<BoolType>().write_batch(&self.flags, defined, repeated),
            _ => column.typed::<ByteArrayType>().write_batch(&self.texts, defined, repeated),
        }?;
        column.close()
    }
}

/// The schema of a list of texts that is never null.
pub fn list_column(name: &str) -> String {
    format!("required group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}")
}

/// The schema of a map that is never null. Each of `key` and `value` is `int64` or `binary`, which is text.
pub fn map_column(name: &str, key: &str, value: &str) -> String {
    let [key, value] = [(key, "key"), (value, "value")].map(|(kind, name)| {
        format!("required {kind} {name} {};", if kind == "binary" { "(STRING)" } else { "" })
    });
    format!("required group {name} (MAP) {{ repeated group key_value {{ {key} {value} }} }}")
}
