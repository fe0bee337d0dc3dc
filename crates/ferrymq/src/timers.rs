//! The task that runs the broker's timers.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_supervisor::keep_running;
use tokio::time::{Instant, sleep};

/// Stored deadlines go by the wall clock, which may be set while this task sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(crate) async fn run(broker: Arc<Broker>) {
    keep_running("timers", || run_due_timers(&broker)).await;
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
    use std::sync::atomic::{AtomicU32, Ordering};

    use ferrymq_broker::{Alarm, BrokerSetup, ResourceMonitor, Settings};
    use ferrymq_store::disk::SimulatedDisk;
    use ferrymq_store::{Opened, Store};
    use ferrymq_task::SystemClock;
    use tokio::sync::Notify;

    use super::*;

    /// It raises an alarm, panics at its second reading, and has room at its third.
    #[derive(Default)]
    struct FragileMonitor {
        readings: AtomicU32,
        has_room: Notify,
    }

    impl ResourceMonitor for FragileMonitor {
        fn headroom(&self) -> Result<u64, Alarm> {
            match self.readings.fetch_add(1, Ordering::Relaxed) {
                0 => Err(Alarm::Memory),
                1 => panic!("planted"),
                _ => {
                    self.has_room.notify_one();
                    Ok(u64::MAX)
                }
            }
        }
    }

    #[tokio::test]
    async fn a_timer_that_panics_ends_neither_the_timers_nor_the_alarms() {
        let Opened { store, replay, .. } =
            Store::open(Arc::new(SimulatedDisk::default()), Default::default()).unwrap();
        let (broker, _) = Broker::open(
            BrokerSetup {
                settings: Settings::default(),
                log: store,
                clock: Arc::new(SystemClock),
                secret: [1; 32],
            },
            replay,
        )
        .unwrap();
        let monitor = Arc::new(FragileMonitor::default());
        broker.alarms.watch(monitor.clone());
        assert_eq!(broker.alarms.current(), Some(Alarm::Memory));
        tokio::select! {
            () = run(broker.clone()) => {}
            () = monitor.has_room.notified() => {}
            () = sleep(Duration::from_secs(30)) => {}
        }
        assert_eq!(broker.alarms.current(), None);
    }
}
