//! Background tasks, which run among the [`Timers`]' callbacks, and waits that have an end.

use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_task::Runnable;
use futures_util::future::{Either, select};
use parking_lot::Mutex;

use crate::clock::Uptime;
use crate::pending::Pending;
use crate::promise::Promise;
use crate::timers::{RunningTasks, Timers};

impl Timers {
    /// Runs `task` at once and on this thread until it has to wait, and the rest in the background.
    /// The caller must hold no lock that the task takes.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.new_task(task).run();
    }

    /// Runs all of `task` in the background, so the caller may hold any lock.
    pub fn spawn_later(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.new_task(task).schedule();
    }

    /// Runs work that may block, or that grows with the broker's size, on the blocking pool. With
    /// no pool, as in a simulation, it runs at once. The caller must hold no lock that it takes.
    pub fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        let pool = self.tasks.lock().blocking_pool.clone();
        match pool {
            Some(spawn) => spawn(Box::new(job)),
            None => job(),
        }
    }

    pub fn set_blocking_pool(
        &self,
        spawn: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) {
        self.tasks.lock().blocking_pool = Some(Arc::new(spawn));
    }

    /// Wraps work that must not stop half done. The caller polls it, and if the caller drops it
    /// unfinished it goes on in the background.
    pub fn to_completion<T: 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> + Send + Unpin + 'static {
        ToCompletion { work: Some(Box::pin(work)), timers: self.clone() }
    }

    /// A promise that succeeds when no background task is left, for a clean stop.
    pub fn when_idle(&self) -> Promise {
        let mut tasks = self.tasks.lock();
        if tasks.count == 0 {
            return Promise::succeeded();
        }
        let (promise, resolver) = Promise::pending();
        tasks.waiters.push(resolver);
        promise
    }

    pub async fn sleep_until(&self, due: Uptime) {
        if due > self.uptime() {
            let (promise, resolver) = Promise::pending();
            let _timer = self.set(due, || resolver.succeed());
            promise.await;
        }
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.uptime() + duration).await;
    }

    /// Gives the output of `future`, or drops it and gives `None` if it is not ready by `deadline`.
    pub async fn timeout_at<T>(
        &self,
        deadline: Uptime,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        match select(pin!(future), pin!(self.sleep_until(deadline))).await {
            Either::Left((value, _)) => Some(value),
            Either::Right(_) => None,
        }
    }

    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.timeout_at(self.uptime() + limit, future).await
    }

    /// A promise with the outcome of `promise`, which fails if that takes longer than `limit`.
    pub fn fail_after(&self, limit: Duration, promise: &Promise) -> Promise {
        let (limited, resolver) = Promise::pending();
        let resolver = Arc::new(Mutex::new(Some(resolver)));
        let resolve = move |has_succeeded| {
            let unused = resolver.lock().take();
            if let Some(resolver) = unused {
                resolver.resolve(has_succeeded);
            }
        };
        let fail = resolve.clone();
        let timer = self.after(limit, move || fail(false));
        promise.then(move |has_succeeded| {
            drop(timer);
            resolve(has_succeeded);
        });
        limited
    }

    fn new_task(&self, task: impl Future<Output = ()> + Send + 'static) -> Runnable {
        let running = Running::new(self.tasks.clone());
        let counted = async move {
            task.await;
            drop(running);
        };
        let timers = self.clone();
        let (runnable, handle) = async_task::spawn(counted, move |it| timers.run_soon(it));
        handle.detach();
        runnable
    }
}

/// Counts one task as running until this is dropped.
struct Running(Arc<Mutex<RunningTasks>>);

impl Running {
    fn new(tasks: Arc<Mutex<RunningTasks>>) -> Self {
        tasks.lock().count += 1;
        Self(tasks)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut tasks = self.0.lock();
        tasks.count -= 1;
        let waiters = if tasks.count == 0 { mem::take(&mut tasks.waiters) } else { Vec::new() };
        drop(tasks);
        for waiter in waiters {
            waiter.succeed();
        }
    }
}

struct ToCompletion<T: 'static> {
    /// This is `None` once the work has ended or panicked.
    work: Option<Pending<T>>,
    timers: Timers,
}

impl<T> Future for ToCompletion<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<T> {
        let mut work = self.work.take().expect("a future is not polled after its end");
        let outcome = work.as_mut().poll(cx);
        if outcome.is_pending() {
            self.work = Some(work);
        }
        outcome
    }
}

impl<T> Drop for ToCompletion<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.timers.spawn_later(async { drop(work.await) });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::task::Waker;

    use ferrymq_message::Timestamp;

    use super::*;
    use crate::clock::Clock;
    use crate::keyed_lock::KeyedLock;
    use crate::pending::poll_once;

    #[derive(Default)]
    struct SetClock(AtomicU64);

    impl Clock for SetClock {
        fn now(&self) -> Timestamp {
            Timestamp(self.0.load(Ordering::Relaxed))
        }

        fn uptime(&self) -> Uptime {
            Uptime(self.0.load(Ordering::Relaxed))
        }
    }

    #[test]
    fn work_that_its_caller_drops_goes_on_in_the_background() {
        let timers = Timers::new(Arc::new(SetClock::default()));
        let [(awaited, resolver), (done, finish)] = [Promise::pending(), Promise::pending()];
        let mut work = timers.to_completion(async { finish.resolve(awaited.await) });
        assert!(poll_once(&mut work, Waker::noop()).is_none());
        drop(work);
        let idle = timers.when_idle();
        while timers.run_next() {}
        assert!(done.is_pending() && idle.is_pending());

        resolver.succeed();
        while timers.run_next() {}
        assert!(done.has_succeeded() && idle.has_succeeded());
    }

    #[test]
    fn a_stop_drops_a_task_that_holds_a_lock_and_one_that_waits_for_it() {
        let timers = Timers::new(Arc::new(SetClock::default()));
        let locks = KeyedLock::default();
        for _ in 0..2 {
            let locks = locks.clone();
            let sleeper = timers.clone();
            timers.spawn(async move {
                let _guard = locks.lock(&1).await;
                sleeper.sleep(Duration::from_secs(1)).await;
            });
        }
        timers.stop();
        assert!(timers.when_idle().has_succeeded());
    }

    #[test]
    fn a_timeout_ends_at_its_deadline_and_not_before() {
        let clock = Arc::new(SetClock::default());
        let timers = Timers::new(clock.clone());
        let (never, _resolver) = Promise::pending();
        let mut wait = Box::pin(timers.timeout_at(Uptime(10), never));
        for (millis, outcome) in [(0, None), (9, None), (10, Some(None))] {
            clock.0.store(millis, Ordering::Relaxed);
            while timers.run_next() {}
            assert_eq!(poll_once(&mut wait, Waker::noop()), outcome);
        }
    }
}
