//! The task that runs the broker's timers.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_supervisor::keep_running;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

/// Stored deadlines go by the wall clock, which may be set while this task sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Call this as soon as there is a broker. The rest of a start may wait for its background tasks,
/// and so may other nodes.
pub(crate) fn start(runtime: &Handle, broker: &Arc<Broker>) {
    let pool = runtime.clone();
    broker.timers.set_blocking_pool(move |job| _ = pool.spawn_blocking(job));
    let broker = broker.clone();
    runtime.spawn(async move { keep_running("timers", || run_due_timers(&broker)).await });
}

/// A panic in one timer is caught here, so that the others do not wait for a restart.
async fn run_due_timers(broker: &Arc<Broker>) {
    loop {
        match catch_unwind(AssertUnwindSafe(|| broker.timers.run_next())) {
            Ok(true) => {}
            Ok(false) => next_is_due(broker).await,
            Err(_) => tracing::error!("a timer has panicked; the others go on"),
        }
        tokio::task::yield_now().await;
    }
}

async fn next_is_due(broker: &Broker) {
    let mut timeout = pin!(sleep(LONGEST_SLEEP));
    poll_fn(|cx| match broker.timers.time_to_next(cx.waker()) {
        None => Poll::Pending,
        Some(Duration::ZERO) => Poll::Ready(()),
        Some(wait) => {
            timeout.as_mut().reset(Instant::now() + wait.min(LONGEST_SLEEP));
            timeout.as_mut().poll(cx)
        }
    })
    .await;
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use ferrymq_broker::{Alarm, BrokerSetup, ResourceMonitor, Settings};
    use ferrymq_store::disk::SimulatedDisk;
    use ferrymq_store::{Opened, Store};
    use ferrymq_task::SystemClock;
    use parking_lot::Mutex;
    use tokio::sync::Notify;
    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    /// Each reading waits for what it is to say. It panics at `None`.
    struct ScriptedMonitor {
        readings: Mutex<mpsc::Receiver<Option<Result<u64, Alarm>>>>,
        has_started: Notify,
    }

    impl ResourceMonitor for ScriptedMonitor {
        fn headroom(&self) -> Result<u64, Alarm> {
            let readings = self.readings.lock();
            self.has_started.notify_one();
            readings.recv_timeout(PATIENCE).unwrap().expect("planted")
        }
    }

    fn start_broker() -> Arc<Broker> {
        let Opened { store, replay, .. } =
            Store::open(Arc::new(SimulatedDisk::default()), Default::default()).unwrap();
        let setup = BrokerSetup {
            settings: Settings::default(),
            log: store,
            clock: Arc::new(SystemClock),
            secret: [1; 32],
        };
        let (broker, _) = Broker::open(setup, replay).unwrap();
        start(&Handle::current(), &broker);
        broker
    }

    #[tokio::test]
    async fn a_timer_that_panics_ends_no_other() {
        let broker = start_broker();
        broker.timers.after(Duration::ZERO, || panic!("planted")).detach();
        timeout(PATIENCE, broker.timers.sleep(Duration::from_millis(10))).await.unwrap();
    }

    #[tokio::test]
    async fn a_monitor_that_hangs_or_panics_stops_neither_the_timers_nor_the_alarms() {
        let broker = start_broker();
        let (script, readings) = mpsc::channel();
        let monitor =
            Arc::new(ScriptedMonitor { readings: readings.into(), has_started: Notify::new() });
        script.send(Some(Err(Alarm::Memory))).unwrap();
        broker.alarms.watch(monitor.clone());
        monitor.has_started.notified().await;

        timeout(PATIENCE, monitor.has_started.notified()).await.unwrap();
        broker.timers.sleep(Duration::from_millis(10)).await;
        assert!(monitor.readings.is_locked(), "the timers have waited for the reading");
        assert_eq!(broker.alarms.current(), Some(Alarm::Memory));

        script.send(None).unwrap();
        script.send(Some(Ok(u64::MAX))).unwrap();
        let cleared = async {
            while broker.alarms.current().is_some() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, cleared).await.unwrap();
    }
}
