//! `ferrymq store check` and `ferrymq store repair`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use ferrymq_broker::{is_stored_message, plan_repair};
use ferrymq_store::disk::RealDisk;
use ferrymq_store::{Error, Survey, finish_repair};

use crate::output::{Printable, print};
use crate::{DataDir, NODE_FILE};

pub const ADVICE: &str =
    "`ferrymq store check` shows what is lost, and `ferrymq store repair` keeps the rest";

/// Says what to do about an error of the store.
pub fn with_advice(error: Error) -> anyhow::Error {
    match error {
        Error::HalfRepaired(_) => anyhow!("{error}; run `ferrymq store repair` again"),
        Error::Locked(_) => anyhow!("{error}; stop the broker first"),
        _ if error.is_damage() => anyhow!("{error}; {ADVICE}"),
        _ => error.into(),
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Verifies every definition and message, and changes nothing
    Check,
    /// Keeps all that is intact, and sets the rest aside
    Repair,
}

impl Command {
    pub fn run(&self, data_dir: &DataDir) -> Result<()> {
        let folder = data_dir.to_operate()?;
        match self {
            Self::Check => {
                check(&folder, Arc::new(RealDisk::inspect(&folder).map_err(with_advice)?))
            }
            Self::Repair => repair(&folder),
        }
    }
}

pub(crate) fn check(folder: &Path, disk: Arc<RealDisk>) -> Result<()> {
    let (survey, findings) = examine(folder, disk)?;
    let folder = folder.display();
    let contents = contents(&survey);
    show(&findings);
    ensure!(
        findings.is_empty(),
        "{folder} is damaged; `ferrymq store repair` would keep {contents}"
    );
    print(format_args!("{folder} is sound, with {contents}."))
}

fn repair(folder: &Path) -> Result<()> {
    let owner =
        fs::metadata(folder).with_context(|| format!("cannot open {}", folder.display()))?.uid();
    ensure!(
        owner == 0 || !rustix::process::geteuid().is_root(),
        "the broker could not open files that root makes; run this as the owner of {}, \
         with sudo -u '#{owner}'",
        folder.display()
    );
    let disk = Arc::new(RealDisk::lock(folder).map_err(with_advice)?);
    if let Some(report) = finish_repair(disk.clone())? {
        show(&[format!("Finished an interrupted repair, whose report is {}", report.display())]);
    }
    let (survey, findings) = examine(folder, disk)?;
    let folder = folder.display();
    let contents = contents(&survey);
    if findings.is_empty() {
        return print(format_args!("{folder} is sound, with {contents}."));
    }
    show(&findings);
    let report: String = findings.iter().map(|line| format!("{}\n", Printable(line))).collect();
    let report = survey.rebuild(&report)?;
    print(format_args!("{folder} is repaired, with {contents}."))?;
    print(format_args!("The files that it replaced are beside {}", report.display()))
}

fn examine(folder: &Path, disk: Arc<RealDisk>) -> Result<(Survey, Vec<String>)> {
    let mut survey = Survey::take(disk, is_stored_message).map_err(with_advice)?;
    let findings = plan_repair(&mut survey, folder.join(NODE_FILE).exists())?;
    Ok((survey, findings))
}

/// A reader that has had enough, such as `head`, must not turn damage into success.
fn show(lines: &[String]) {
    _ = lines.iter().try_for_each(print);
}

fn contents(survey: &Survey) -> String {
    let messages: u64 = survey.backlogs().values().map(|backlog| backlog.messages).sum();
    format!("{messages} message(s) and {} other entries", survey.entries.len())
}
