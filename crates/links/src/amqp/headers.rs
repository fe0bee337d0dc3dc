//! The headers in which a message or a binding keeps the brokers that it has passed.

use std::iter;

use ferrymq_message::{ArrayBuf, Properties, Table, TableBuf, Value};

/// The tables in the array `name`, the latest first.
pub(crate) fn entries<'a>(headers: Table<'a>, name: &str) -> impl Iterator<Item = Table<'a>> {
    let array = if let Some(Value::Array(it)) = headers.get(name) { Some(it) } else { None };
    let items = array.into_iter().flat_map(|it| it.iter());
    items.filter_map(|item| if let Value::Table(entry) = item { Some(entry) } else { None })
}

/// A copy of `headers` whose array `name` has `entry`, and then those earlier ones that are `kept`.
pub(crate) fn with_entry(
    headers: Table,
    name: &str,
    entry: &TableBuf,
    is_kept: impl Fn(Table) -> bool,
) -> TableBuf {
    let earlier = entries(headers, name).filter(|it| is_kept(*it));
    let array: ArrayBuf = iter::once(entry.as_table()).chain(earlier).map(Value::Table).collect();
    with_header(headers, name, array.as_value())
}

pub(crate) fn with_header(headers: Table, name: &str, value: Value) -> TableBuf {
    let mut headers = headers.filter(|it| it != name.as_bytes());
    headers.push(name, value);
    headers
}

/// For a message that goes into one queue, and would also go into those that its `CC` names.
pub(crate) fn without_cc(headers: Table) -> Option<TableBuf> {
    let keys = headers.get(Properties::CC)?;
    let others = headers.filter(|it| it != Properties::CC.as_bytes());
    Some(with_header(others.as_table(), "x-original-cc", keys))
}
