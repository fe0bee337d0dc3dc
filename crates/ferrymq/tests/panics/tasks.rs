//! A panic in a long-lived task or thread, with a real listener and a real store.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

use ferrymq_login::ClientHistory;
use ferrymq_net::{HandshakeSettings, Server, SocketOptions};
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{Log, Opened, Records, Store};
use ferrymq_supervisor::{keep_running, spawn_critical};
use ferrymq_task::{SystemClock, Timers};
use rustix::io::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(60);
/// This variable tells a child process which failure to plant.
const FAILURE: &str = "PLANTED_FAILURE";

#[tokio::test]
async fn a_listener_goes_on_after_a_panic_in_its_accept_loop() {
    let listener =
        ferrymq_net::bind(Some(Ipv4Addr::LOCALHOST.into()), 0, &SocketOptions::default()).unwrap();
    let address = listener.local_addr().unwrap();
    let handshake = HandshakeSettings { proxies: None, tls: None, login_time: TIMEOUT };
    let is_first = AtomicBool::new(true);
    let mut server =
        Server::new(1, Arc::new(ClientHistory::new(Timers::new(Arc::new(SystemClock)))));
    server.serve_streams(listener, handshake, move |mut stream, _| {
        assert!(!is_first.swap(false, Ordering::Relaxed), "planted");
        async move { stream.write_all(b"served").await.unwrap() }
    });
    for expected in ["", "served"] {
        let mut client = TcpStream::connect(address).await.unwrap();
        let mut answer = String::new();
        timeout(TIMEOUT, client.read_to_string(&mut answer)).await.unwrap().unwrap();
        assert_eq!(answer, expected);
    }
    timeout(TIMEOUT, server.shut_down()).await.unwrap();
    assert!(TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn a_task_is_restarted_after_a_panic_and_after_an_end() {
    let (started, mut starts) = mpsc::unbounded_channel();
    let mut count = 0;
    let supervised = tokio::spawn(keep_running("test", move || {
        count += 1;
        started.send(count).unwrap();
        assert_ne!(count, 1, "planted before the task runs");
        async move { assert_ne!(count, 2, "planted in the task") }
    }));
    for expected in 1..=4 {
        assert_eq!(timeout(TIMEOUT, starts.recv()).await.unwrap(), Some(expected));
    }
    supervised.abort();
}

#[test]
fn a_store_thread_that_panics_or_fails_stops_the_process() {
    if let Ok(failure) = env::var(FAILURE) {
        return run_store(&failure);
    }
    let this_test = std::thread::current().name().unwrap().to_owned();
    for (failure, status, logged) in [
        ("panic", 1, r#"stopping the broker thread="journal" cause="it has panicked: planted""#),
        ("disk", 1, r#"(os error 5) thread="journal""#),
        ("none", 0, ""),
    ] {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", &this_test, "--nocapture"]).env(FAILURE, failure);
        let output = child.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{failure}: {log}");
        assert!(log.contains(logged), "{failure}: {log}");
    }
}

fn run_store(failure: &str) {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let disk = SimulatedDisk::default();
    let Opened { store, mut workers, .. } =
        Store::open(Arc::new(disk.clone()), Default::default()).unwrap();
    workers.run_until_idle().unwrap();
    let mut records = Records::default();
    records.put(b"key", b"value");
    let position = store.append(&records).position;
    match failure {
        "panic" => store.on_commit(position, Box::new(|_| panic!("planted"))),
        "disk" => disk.falter_after(0, Errno::IO, 1),
        _ => {}
    }
    workers.spawn(spawn_critical).unwrap().close();
}
