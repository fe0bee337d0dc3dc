//! The routes: what one is, the table of all, and finding the one for a request.

mod handler;
mod route;
mod router;
mod table;

pub(crate) use self::route::{RequiredAccess, Route};
pub(crate) use self::router::Router;
pub(crate) use self::table::ROUTES;
