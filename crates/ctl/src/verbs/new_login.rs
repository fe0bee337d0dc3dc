//! What the verbs share that make a user and say how to log in.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use base64::prelude::*;
use ferrymq_api::ListenerInfo;

use super::Context;
use crate::http::{if_found, path};
use crate::invocation::Exit;
use crate::output::print;
use crate::password;

/// The random bytes in a password that is made up.
const PASSWORD_BYTES: usize = 18;

#[derive(clap::Args)]
pub(super) struct NewLogin {
    pub username: String,
    /// If left out, one is made up and printed. With -, it is asked for or read from standard input
    password: Option<String>,
}

impl NewLogin {
    /// Checks that the name is free, and gives the password.
    pub(super) fn password(&self, cx: &Context) -> Result<String> {
        let name = &self.username;
        if name.is_empty() {
            return Err(Exit::BadData.because("A user needs a name"));
        }
        if if_found(cx.broker.get(path!("/api/users/{}", name)))?.is_some() {
            return Err(Exit::Software.because(format!("User \"{name}\" already exists")));
        }
        match self.password.as_deref() {
            None => made_up_password(),
            Some("-") => password::read(),
            Some(given) => Ok(given.to_owned()),
        }
    }

    pub(super) fn is_password_made_up(&self) -> bool {
        self.password.is_none()
    }

    pub(super) fn print_if_made_up(&self, password: &str) -> Result<()> {
        if self.is_password_made_up() {
            print(format_args!("Its password is {password} and cannot be shown again."))?;
        }
        Ok(())
    }
}

/// The host by which others reach a listener, and the same with the port.
pub(super) fn authority(listener: &ListenerInfo) -> (String, String) {
    let ListenerInfo { ip_address, port, .. } = listener;
    if ip_address.is_unspecified() {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        (host.clone(), format!("{host}:{port}"))
    } else {
        (ip_address.to_string(), SocketAddr::new(*ip_address, *port).to_string())
    }
}

/// It has only characters that a URL and a shell take as they are, and starts with no dash.
fn made_up_password() -> Result<String> {
    let mut bytes = [0; PASSWORD_BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(BASE64_URL_SAFE.encode(bytes).replace('-', "_"))
}
