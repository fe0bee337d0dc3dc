//! `open_console`: the web console and a login for it, in one step.

use anyhow::Result;
use ferrymq_api::{BrokerSummary, PluginChange};
use serde_json::json;

use super::Context;
use super::new_login::{NewLogin, authority};
use crate::output::print;

const PLUGIN: &str = "rabbitmq_management";

#[derive(clap::Args)]
pub(super) struct OpenConsole {
    #[command(flatten)]
    login: NewLogin,
}

impl OpenConsole {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let user = &self.login.username;
        let vhost = cx.existing_vhost()?;
        let password = self.login.password(cx)?;
        // The port may be taken, and then no account should be left behind.
        let change = PluginChange { names: vec![PLUGIN.to_owned()], enabled: true };
        cx.broker.post("/control/plugins", &change)?;
        let definitions = json!({
            "users": [{ "name": user, "password": password, "tags": ["administrator"] }],
            "permissions": [
                { "user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*" }
            ],
        });
        cx.broker.post("/api/definitions", &definitions)?;

        print(format_args!("Added the administrator \"{user}\"."))?;
        self.login.print_if_made_up(&password)?;
        let broker: BrokerSummary = cx.broker.read("/api/overview")?;
        for listener in
            broker.own_listeners().filter(|it| ["http", "https"].contains(&&*it.protocol))
        {
            let (_, authority) = authority(listener);
            print(format_args!(
                "The console is at {}://{authority}{}/",
                listener.protocol, listener.path
            ))?;
        }
        Ok(())
    }
}
