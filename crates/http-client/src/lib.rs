//! The HTTP/1.1 client of the broker and of its commands. It goes through no proxy.
//!
//! [`Client`] fetches a small document by its URL. [`connect`], [`send`] and [`read_body`] are its
//! steps, for a caller that has its own socket or reads a body bit by bit. That caller limits the
//! wait itself. Only a [`FormClient`] uses a connection for more than one request.

mod client;
mod connect;
mod exchange;
mod form;
pub mod tls;

pub use client::{Client, Error};
pub use connect::{Stream, connect, connect_tcp, start_tls};
pub use exchange::{basic_authorization, read_body, send};
pub use form::{FormClient, FormMethod};
pub use hyper::StatusCode;
pub use url::Url;
