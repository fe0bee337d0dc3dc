//! `ferrymq plugins`, which takes the arguments of `rabbitmq-plugins`.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrymq_access::NamePattern;
use ferrymq_api::{PluginChange, PluginState};
use ferrymq_ctl::{Control, DataDir, Error, Exit};
use serde_json::{Value, json};

use super::PluginFile;
use super::file::VARIABLE;
use super::known::{self, Kind, PLUGINS};
use crate::config::ConfigFile;

#[derive(clap::Args)]
pub(crate) struct Command {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: ConfigFile,
    /// Changes only the file, even if the broker is running
    #[arg(long, global = true, conflicts_with = "online")]
    offline: bool,
    /// Fails unless the broker is running
    #[arg(long, global = true)]
    online: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Opens the listeners of plugins, and of those that they need
    Enable(Names),
    /// Closes the listeners and connections of plugins, and of those that need them
    Disable(Names),
    /// Enables these plugins, and disables all that they do not need
    Set {
        #[arg(value_name = "PLUGIN")]
        names: Vec<String>,
    },
    /// Succeeds if all of these plugins are on
    #[command(name = "is_enabled")]
    IsEnabled {
        #[arg(value_name = "PLUGIN", required = true)]
        names: Vec<String>,
    },
    /// Shows which plugins are on
    List(Listing),
}

#[derive(clap::Args)]
struct Names {
    #[arg(value_name = "PLUGIN", required_unless_present = "all")]
    names: Vec<String>,
    /// Every plugin that can be switched
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
struct Listing {
    /// Only plugins whose names match this regular expression
    #[arg(value_parser = |text: &str| NamePattern::new(text).map_err(|it| it.detail.into_string()))]
    pattern: Option<NamePattern>,
    /// Only those that are on
    #[arg(short = 'e', long, visible_short_alias = 'E', visible_alias = "implicitly-enabled")]
    enabled: bool,
    /// Only their names
    #[arg(short, long)]
    minimal: bool,
    /// Prints JSON
    #[arg(long, value_parser = ["json"], ignore_case = true)]
    formatter: Option<String>,
    // There are no versions or dependencies to add.
    #[arg(short, long, hide = true)]
    verbose: bool,
}

type Switches = Vec<(String, bool)>;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Enable,
    Disable,
}

/// Where a change of plugins goes: to the running broker, or else to the file.
enum PluginTarget {
    Broker(Control),
    File { file: PluginFile, data_dir: PathBuf },
}

impl Command {
    pub(crate) fn run(self, data_dir: &DataDir) -> Result<()> {
        let target = self.target(data_dir.to_operate()?)?;
        let report = match self.verb {
            Verb::Enable(names) => names.switch(&target, Action::Enable)?,
            Verb::Disable(names) => names.switch(&target, Action::Disable)?,
            Verb::Set { names } => set_only(&target, &names)?,
            Verb::IsEnabled { names } => confirm_enabled(&target, &names)?,
            Verb::List(listing) => listing.show(&target)?,
        };
        // A reader may have seen enough.
        _ = io::stdout().write_all(report.as_bytes());
        Ok(())
    }

    fn target(&self, data_dir: PathBuf) -> Result<PluginTarget> {
        if !self.offline {
            let control = Control::new(&data_dir);
            match control.get("/control/plugins") {
                Err(Error::NotRunning(_)) if !self.online => {}
                answer => return Ok(answer.map(|_| PluginTarget::Broker(control))?),
            }
        }
        let file = PluginFile::recall(&self.config, &self.config.environment()?, &data_dir);
        Ok(PluginTarget::File { file, data_dir })
    }
}

impl PluginTarget {
    fn switches(&self) -> Result<Switches> {
        match self {
            Self::File { file, .. } => Ok(file.read()?.switches()),
            Self::Broker(control) => {
                let plugins: Vec<PluginState> = control.read("/control/plugins")?;
                Ok(plugins.into_iter().map(|it| (it.name, it.enabled)).collect())
            }
        }
    }

    /// The states include the plugins that are built in.
    fn states(&self) -> Result<Switches> {
        let built_in = PLUGINS.iter().filter(|plugin| plugin.kind == Kind::BuiltIn);
        let mut states = self.switches()?;
        states.extend(built_in.map(|plugin| (plugin.name.to_owned(), true)));
        Ok(states)
    }

    fn report(&self, before: &Switches, asked: &[String], action: Action) -> Result<String> {
        let enabled = action == Action::Enable;
        let state = |is_on| if is_on { "enabled" } else { "disabled" };
        let mut report = String::new();
        for (name, is_on) in self.switches()?.iter().filter(|now| !before.contains(now)) {
            report += &format!("{name} is now {}\n", state(*is_on));
        }
        for name in asked.iter().map(|name| name.to_ascii_lowercase()) {
            report += &match known::find(&name).map(|plugin| plugin.kind) {
                Some(Kind::BuiltIn) => format!("{name} is built in, and always on\n"),
                Some(Kind::NoOp) => format!("{name} has no effect in FerryMQ\n"),
                Some(Kind::Optional(_)) if !before.contains(&(name.clone(), enabled)) => continue,
                _ => format!("{name} is {}\n", state(enabled)),
            };
        }
        if let Self::File { file, .. } = self {
            let when = match file.is_overridden() {
                true => format!("once {VARIABLE} is unset"),
                false => "from the next start".to_owned(),
            };
            report += &format!("Wrote {}, which counts {when}.\n", file.path.display());
        }
        Ok(report)
    }

    fn set(&self, names: &[String], action: Action) -> Result<()> {
        let enabled = action == Action::Enable;
        match self {
            Self::Broker(control) => {
                control
                    .post("/control/plugins", &PluginChange { names: names.to_vec(), enabled })?;
                Ok(())
            }
            Self::File { file, data_dir } => {
                let plugins = file.read()?.changed(names, enabled)?;
                if file.path.starts_with(data_dir) {
                    (DirBuilder::new().recursive(true).mode(0o700).create(data_dir))
                        .with_context(|| format!("cannot create {}", data_dir.display()))?;
                }
                file.write(&plugins)
            }
        }
    }
}

impl Names {
    fn switch(mut self, target: &PluginTarget, action: Action) -> Result<String> {
        let before = target.switches()?;
        if self.all {
            self.names.extend(before.iter().map(|(name, _)| name.clone()));
        }
        target.set(&self.names, action)?;
        target.report(&before, &self.names, action)
    }
}

/// Enabling comes first, since it is what fails for a wrong name or a port that is taken.
fn set_only(target: &PluginTarget, names: &[String]) -> Result<String> {
    let names: Vec<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    let wanted: Vec<_> = names.iter().flat_map(|name| known::with_needs(name)).collect();
    let others = PLUGINS.iter().map(|plugin| plugin.name).filter(|name| !wanted.contains(name));
    let before = target.switches()?;
    target.set(&names, Action::Enable)?;
    target.set(&others.map(str::to_owned).collect::<Vec<_>>(), Action::Disable)?;
    target.report(&before, &names, Action::Enable)
}

fn confirm_enabled(target: &PluginTarget, names: &[String]) -> Result<String> {
    let states = target.states()?;
    let confirm = |name: &String| match states.contains(&(name.to_ascii_lowercase(), true)) {
        true => Ok(format!("Plugin {name} is enabled\n")),
        false => Err(Exit::Unavailable.because(format!("Plugin {name} is not enabled"))),
    };
    names.iter().map(confirm).collect()
}

impl Listing {
    fn show(&self, target: &PluginTarget) -> Result<String> {
        let mut rows = target.states()?;
        rows.retain(|(name, is_on)| {
            self.pattern.as_ref().is_none_or(|it| it.matches(name)) && (*is_on || !self.enabled)
        });
        Ok(match self.formatter {
            Some(_) => {
                format!("{}\n", self.document(&rows, matches!(target, PluginTarget::Broker(_))))
            }
            None => rows.iter().map(|(name, is_on)| self.line(name, *is_on)).collect(),
        })
    }

    /// The line has RabbitMQ's mark for what is enabled, which scripts look for.
    fn line(&self, name: &str, is_on: bool) -> String {
        if self.minimal {
            return format!("{name}\n");
        }
        let is_built_in = known::find(name).is_some_and(|plugin| plugin.kind == Kind::BuiltIn);
        let note = if is_built_in { " (built in)" } else { "" };
        format!("[{}] {name}{note}\n", if is_on { "E*" } else { "  " })
    }

    fn document(&self, rows: &Switches, is_running: bool) -> Value {
        let plugins = rows.iter().map(|(name, is_on)| {
            let enabled = if *is_on { "enabled" } else { "not_enabled" };
            json!({"name": name, "enabled": enabled, "running": *is_on && is_running})
        });
        let status = if is_running { "running" } else { "node_down" };
        json!({"status": status, "plugins": plugins.collect::<Value>()})
    }
}
