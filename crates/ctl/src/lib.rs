//! The commands that operate a running broker. They are clients of its management API, which they
//! reach through a socket in its data folder. Those that check, repair and copy that folder are
//! here too.

pub mod backup;
pub mod completions;
mod control;
mod data_dir;
mod exchange_options;
mod help;
mod http;
mod imqcmd;
mod instance;
mod invocation;
pub mod links;
pub mod migrate;
mod node_file;
mod output;
mod password;
pub mod publish;
pub mod store;
pub mod tail;
mod verbs;
mod wait;

pub use control::{Control, SocketPath};
pub use data_dir::DataDir;
pub use http::Error;
pub use imqcmd::Imqcmd;
pub use instance::{Instance, USUAL_INSTANCE};
pub use invocation::{Exit, NodeOptions, conclude, parse, verb};
pub use node_file::{NODE_FILE, write_node_file};
pub use verbs::{Cluster, Diagnostics, Operation};
