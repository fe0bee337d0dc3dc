//! Lets the calls of other nodes, which arrive on a thread of their own, be answered on tokio.

use ferrymq_task::Pending;
use tokio::runtime::Handle;

pub(crate) fn task_spawner() -> impl Fn(Pending<()>) + Send + Sync + 'static {
    let runtime = Handle::current();
    move |task| _ = runtime.spawn(task)
}
