//! The user that the process runs as, its data folder, and its `pid_file`.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrymq_ctl::DataDir;
use nix::unistd::{User, geteuid, setgid, setuid};

use super::settings::Mosquitto;

const USUAL_USER: &str = "mosquitto";
/// The data folder's name, beside `mosquitto.db`.
const FOLDER: &str = "ferrymq";

/// Finds the data folder, and becomes the user of the settings if this is root. Call it before the
/// process has a second thread.
pub(crate) fn enter(
    mosquitto: &Mosquitto,
    data_dir: &DataDir,
    warnings: &mut Vec<String>,
) -> Result<PathBuf> {
    let user = user_to_become(mosquitto)?;
    let folder = folder_of(mosquitto, data_dir, user.as_ref(), DataDir::to_serve)?;
    match user {
        Some(user) if geteuid().is_root() => become_user(&user, &folder)
            .with_context(|| format!("cannot become the user {}", user.name))?,
        None if mosquitto.is_on && mosquitto.user.is_none() && geteuid().is_root() => {
            warnings.push("running as root; name another `user` in the settings".to_owned());
        }
        _ => {}
    }
    Ok(folder)
}

/// The folder that a start would take, for a command that starts nothing.
pub(crate) fn data_folder(mosquitto: &Mosquitto, data_dir: &DataDir) -> Result<PathBuf> {
    let user = user_to_become(mosquitto).unwrap_or_default();
    folder_of(mosquitto, data_dir, user.as_ref(), DataDir::to_operate)
}

/// A container keeps only `persistence_location`, and another user cannot write in root's home.
fn folder_of(
    mosquitto: &Mosquitto,
    data_dir: &DataDir,
    user: Option<&User>,
    usual: fn(&DataDir) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let parent = mosquitto.persistence_location.as_ref().or(user.map(|it| &it.dir));
    usual(&data_dir.or(parent.map(|it| it.join(FOLDER))))
}

/// With no `user`, that is `mosquitto` where the data are that user's, as a package leaves them.
fn user_to_become(mosquitto: &Mosquitto) -> Result<Option<User>> {
    let Some(name) = &mosquitto.user else {
        let owner = mosquitto.persistence_location.as_ref().and_then(|it| it.metadata().ok());
        let usual = owner.as_ref().and_then(|_| User::from_name(USUAL_USER).ok()?);
        return Ok(usual.filter(|user| owner.is_some_and(|it| it.uid() == user.uid.as_raw())));
    };
    let user = User::from_name(name).ok().flatten();
    if !geteuid().is_root() {
        return Ok(user.filter(|it| it.uid == geteuid()));
    }
    let user =
        user.with_context(|| format!("the settings name the user {name}, who is not there"))?;
    Ok(Some(user).filter(|it| !it.uid.is_root()))
}

/// A data folder that is new or empty becomes the user's, who may not be able to make it.
fn become_user(user: &User, folder: &Path) -> Result<()> {
    _ = DirBuilder::new().mode(0o700).create(folder);
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        lchown(folder, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    #[cfg(not(target_os = "macos"))]
    nix::unistd::initgroups(&std::ffi::CString::new(&*user.name)?, user.gid)?;
    setgid(user.gid)?;
    Ok(setuid(user.uid)?)
}

/// The file goes when this is dropped.
pub(crate) struct PidFile(PathBuf);

impl PidFile {
    /// A file that cannot be written is no reason to stay down.
    pub(crate) fn write(mosquitto: &Mosquitto) -> Option<Self> {
        let path = mosquitto.pid_file.clone()?;
        let written = fs::write(&path, std::process::id().to_string());
        written
            .inspect_err(|error| tracing::warn!(?path, %error, "cannot write the pid_file"))
            .ok()?;
        Some(Self(path))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
