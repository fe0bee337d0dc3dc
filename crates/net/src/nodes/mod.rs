//! How the fronts of a cluster's nodes ask each other about what only one of them knows.

pub mod census;
mod inquiry;
mod voucher;

pub use inquiry::{Answers, Inquiry};
pub use voucher::Voucher;
