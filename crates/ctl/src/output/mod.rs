//! What commands print. Names and payloads come from clients, so no text reaches the terminal
//! with a character that it would obey.

mod cell;
mod escape;
mod table;

pub(crate) use cell::{Kind, pid};
pub(crate) use escape::{Printable, print, print_json, remark};
pub(crate) use table::{Formatter, Table};
