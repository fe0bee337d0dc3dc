//! UMS over a pipe in memory, on a runtime whose waits take no time.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_openmq::{Service, Ums};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::protocol::peer;

/// In a request it stands for the sid of the last login on the Simple API.
const SID: &[u8] = b"$SID";
/// Longer than a receive may wait.
const TIMEOUT: Duration = Duration::from_secs(100);

pub(crate) struct Caller {
    ums: Arc<Ums>,
    sid: Vec<u8>,
    runtime: Runtime,
}

impl Caller {
    pub(crate) fn new(service: Arc<Service>) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing");
        Self { ums: Ums::new(service, Default::default()), sid: Vec::new(), runtime }
    }

    /// Unless it is raw, the request gets its `Content-Length` here.
    pub(crate) fn call(&mut self, request: &[u8], is_raw: bool) {
        let mut request = request.to_vec();
        if let Some(at) = find(&request, SID) {
            request.splice(at..at + SID.len(), self.sid.iter().copied());
        }
        if let Some(at) = find(&request, b"\r\n\r\n").filter(|_| !is_raw) {
            let length = format!("\r\nContent-Length: {}", request.len() - at - 4);
            request.splice(at..at, length.bytes());
        }
        let ((mut near, far), mut response) = (duplex(1 << 20), Vec::new());
        self.runtime.block_on(async {
            let serving = self.ums.clone().serve(Box::new(far), peer());
            let calling = async {
                near.write_all(&request).await?;
                near.read_buf(&mut response).await.inspect(|_| drop(near))
            };
            _ = timeout(TIMEOUT, async { tokio::join!(serving, calling) }).await;
        });
        if find(&response, b"ums.service: login_reply").is_some() {
            self.sid = response.rsplit(|it| *it == b'\n').next().unwrap_or_default().to_vec();
        }
    }
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|it| it == wanted)
}
