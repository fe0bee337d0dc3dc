//! What differs between the two APIs, once a command has been read.

use ferrymq_net::http::Response;
use serde::{Deserialize, Serialize};

use super::command::Reply;
use super::{simple, soap};
use crate::blocking::run_blocking;
use crate::envelope::BodyKind;
use crate::error::OpenMqError;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Api {
    Simple,
    Soap,
}

impl Api {
    pub(super) fn body_kind(self) -> BodyKind {
        match self {
            Self::Simple => BodyKind::Text,
            Self::Soap => BodyKind::Bytes,
        }
    }

    pub(super) async fn write(self, reply: Reply) -> Result<Response, OpenMqError> {
        match self {
            Self::Simple => Ok(simple::write(reply)),
            Self::Soap if reply.message.is_none() => Ok(soap::write(&reply)),
            Self::Soap => Ok(run_blocking(move || soap::write(&reply)).await?),
        }
    }
}
