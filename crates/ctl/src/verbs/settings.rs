//! The few settings that can change while the broker runs. Each holds until it stops.

use anyhow::Result;
use ferrymq_api::{BrokerSummary, SettingChange};

use super::Context;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the names of the verbs")]
pub(super) enum Verb {
    /// Sets the level of the log, until the broker stops
    SetLogLevel {
        /// debug, info, warning, error or none
        level: String,
    },
    /// Sets the memory use above which publishers are held back, until the broker stops
    SetVmMemoryHighWatermark {
        /// A share of the machine's memory, such as 0.6, or "absolute" and then a size
        share: String,
        size: Option<String>,
    },
    /// Sets the free space below which publishers are held back, until the broker stops
    SetDiskFreeLimit {
        /// A size, such as 2GB, or "mem_relative" and then a multiple of the machine's memory
        size: String,
        multiple: Option<String>,
    },
}

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        let node = cx.broker.read::<BrokerSummary>("/api/overview")?.node;
        let memory = format!("memory threshold on {node}");
        let disk = format!("disk free limit on {node}");
        let (key, announcement, value) = match self {
            Self::SetLogLevel { level } => {
                ("log.default.level", format!("log level to \"{level}\""), level)
            }
            Self::SetVmMemoryHighWatermark { share, size: Some(size) } if share == "absolute" => {
                ("vm_memory_high_watermark.absolute", format!("{memory} to {size} bytes"), size)
            }
            Self::SetVmMemoryHighWatermark { share, size: None } => {
                ("vm_memory_high_watermark.relative", format!("{memory} to {share}"), share)
            }
            Self::SetDiskFreeLimit { size, multiple: Some(times) } if size == "mem_relative" => (
                "disk_free_limit.relative",
                format!("{disk} to {times} times the total RAM"),
                times,
            ),
            Self::SetDiskFreeLimit { size, multiple: None } => {
                ("disk_free_limit.absolute", format!("{disk} to {size} bytes"), size)
            }
            _ => {
                let usage = "A second argument goes only after absolute or mem_relative";
                return Err(crate::Exit::Usage.because(usage));
            }
        };
        cx.broker.post("/control/settings", &SettingChange { key: key.to_owned(), value })?;
        cx.announce(format_args!("Setting {announcement} ..."));
        Ok(())
    }
}
