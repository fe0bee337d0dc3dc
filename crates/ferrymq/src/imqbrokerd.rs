//! `imqbrokerd`, which is `ferrymq serve` with Open MQ's arguments and folders.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ferrymq_ctl::{DataDir, Instance};

use crate::serve;

/// Runs FerryMQ with the arguments of Open MQ's broker. Options take one dash or two.
#[derive(clap::Parser)]
#[command(name = "imqbrokerd", version, disable_version_flag = true, args_override_self = true)]
pub(crate) struct Imqbrokerd {
    /// The instance, which has data and settings of its own
    #[arg(long, default_value = ferrymq_ctl::USUAL_INSTANCE)]
    name: String,
    /// The port mapper's port [default: 7676]
    #[arg(long)]
    port: Option<u16>,
    /// Has no port mapper
    #[arg(long)]
    nobind: bool,
    /// The folder that holds `instances` [default: $IMQ_VARHOME]
    #[arg(long, alias = "jmqvarhome", value_name = "DIR")]
    varhome: Option<PathBuf>,
    /// The folder whose `etc` holds the key store [default: $IMQ_HOME]
    #[arg(long, value_name = "DIR")]
    imqhome: Option<PathBuf>,
    /// NONE, ERROR, WARNING, INFO or DEBUG
    #[arg(long, value_name = "LEVEL")]
    loglevel: Option<String>,
    /// Logs to the terminal, as it does unless told otherwise
    #[arg(long)]
    tty: bool,
    /// Logs only warnings and errors to the terminal
    #[arg(long, alias = "te")]
    ttyerrors: bool,
    /// Logs to a file in the data folder
    #[arg(short, long)]
    silent: bool,
    /// Only the -D settings among them count
    #[arg(long, allow_hyphen_values = true, value_name = "ARGUMENTS")]
    vmargs: Vec<String>,
    /// Prints the version
    #[arg(short, long, action = clap::ArgAction::Version)]
    version: (),
    #[command(flatten)]
    serve: serve::Options,
    #[command(flatten)]
    data_dir: DataDir,
    /// Runs as GlassFish's own broker
    #[arg(long)]
    managed: bool,
    /// Reads properties from standard input
    #[arg(long)]
    read_stdin: bool,
    // GlassFish gives its settings at each start, so none has to be saved.
    #[arg(long, requires = "managed", hide = true)]
    save: bool,
    // These concern Java, its JMX, or prompts that FerryMQ does not have.
    #[arg(long, aliases = ["jrehome", "libhome"], hide = true)]
    javahome: Vec<PathBuf>,
    #[arg(long, alias = "force", hide = true)]
    bgnd: bool,
    #[arg(long = "startRmiRegistry", alias = "useRmiRegistry", hide = true)]
    start_rmi_registry: bool,
    #[arg(long = "rmiRegistryPort", hide = true)]
    rmi_registry_port: Option<u16>,
}

impl Imqbrokerd {
    pub(crate) fn run(mut self) -> Result<()> {
        let instance = Instance::new(&self.name, self.varhome.clone())?;
        let text = |path: &Path| path.display().to_string();
        // GlassFish keeps all that its broker prints in memory until the broker ends. If the start
        // fails, it names this file.
        let log_file = self.managed.then(|| instance.log_file()).transpose()?;
        let console_level =
            if self.managed { Some("error") } else { self.ttyerrors.then_some("warning") };
        let options = [
            ("imq.jmsra.managed", self.managed.then(|| "true".to_owned())),
            ("log.file", log_file.as_deref().map(text)),
            ("imq.instancename", Some(self.name)),
            ("imq.portmapper.port", self.port.map(|port| port.to_string())),
            ("imq.portmapper.bind", self.nobind.then(|| "false".to_owned())),
            ("imq.varhome", self.varhome.as_deref().map(text)),
            ("imq.home", self.imqhome.as_deref().map(text)),
            ("imq.log.level", self.loglevel),
            ("log.console.level", console_level.map(str::to_owned)),
            ("log.console", (self.tty || self.silent).then(|| (!self.silent).to_string())),
        ];
        let options = options.into_iter().filter_map(|(key, it)| Some(format!("{key}={}", it?)));
        let for_java = self.vmargs.iter().flat_map(|it| it.split_whitespace());
        let for_java = for_java.filter_map(|it| Some(it.strip_prefix("-D")?.to_owned()));
        let sources = &mut self.serve.open_mq;
        sources.definitions.splice(..0, for_java.chain(options));
        sources.is_managed = self.managed;
        sources.reads_stdin = self.read_stdin;
        sources.properties = sources.properties.take().or_else(|| instance.properties());
        self.serve.run(&self.data_dir.or_of(&instance)?)
    }
}
