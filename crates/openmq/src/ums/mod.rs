//! UMS, the Universal Message Service: JMS over plain HTTP requests.
//!
//! Its two APIs, [`simple`] and [`soap`], only differ in how they write a [`Command`] and a
//! [`Reply`]. A request is a future that is dropped when its caller hangs up, so each step here
//! leaves its session sound if it is the last.

mod api;
mod command;
mod forward;
mod http;
mod monitor;
mod response;
mod running;
mod session;
mod settings;
mod sids;
mod simple;
mod soap;
mod soap_message;
mod xml;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

use ferrymq_access::{Credentials, Principal};
use ferrymq_login::{LoginContext, Peer};
use ferrymq_queue::CloseReason;

use tokio::sync::watch;

use self::api::Api;
use self::command::{Command, Fields, Reply, Verb};
use self::running::RunningCommands;
use self::session::Session;
pub use self::settings::UmsSettings;
use self::sids::{SidGuard, Sids};
use crate::Service;
use crate::error::{OpenMqError, Status};

pub struct Ums {
    service: Arc<Service>,
    settings: UmsSettings,
    sids: Arc<Sids>,
    running: RunningCommands,
    offered: Once,
    /// Whether each command is logged.
    is_debugging: AtomicBool,
}

/// The connection that a request came on.
#[derive(Clone)]
struct Caller {
    peer: Peer,
    /// Its sender is dropped when the listener closes.
    listener: watch::Receiver<()>,
}

impl Ums {
    pub fn new(service: Arc<Service>, settings: UmsSettings) -> Arc<Self> {
        let sids = Sids::new(settings.idle_time, settings.max_sids);
        Arc::new(Self {
            service,
            settings,
            sids,
            running: RunningCommands::default(),
            offered: Once::new(),
            is_debugging: AtomicBool::new(false),
        })
    }

    /// A message is acknowledged only if `hand_over` succeeds.
    async fn perform<T, F: Future<Output = Result<T, OpenMqError>>>(
        &self,
        command: Command,
        api: Api,
        caller: Caller,
        hand_over: impl FnOnce(Reply) -> F,
    ) -> Result<T, OpenMqError> {
        let Caller { peer, mut listener } = caller;
        let Command { verb, fields, destination, message } = command;
        let mut reply = Reply::new(verb, destination.clone());
        // A commit and a new consumer must not stop half done when the caller hangs up.
        let timers = &self.service.broker.timers;
        match (verb, destination) {
            (Verb::Login, _) => {
                let is_transacted = fields.is_true("transacted");
                reply.sid = Some(self.sids.keep(self.open(&fields, &peer, is_transacted).await?)?);
            }
            (Verb::Close, _) => match self.resume(&fields, &peer).await {
                Ok(mut session) => session.close().await?,
                Err(error) if error.status == Status::NotFound => {}
                Err(error) => return Err(error),
            },
            (Verb::Commit, _) => {
                let mut session = self.resume(&fields, &peer).await?;
                let commit = async move { (session.commit().await, session) };
                let (outcome, mut session) = timers.to_completion(commit).await;
                session.sync_settlements().await?;
                outcome?;
            }
            (Verb::Rollback, _) => self.resume(&fields, &peer).await?.roll_back()?,
            (Verb::Send, Some(to)) => {
                self.session(&fields, &peer).await?.send(&to, api.body_kind(), &message).await?;
            }
            (Verb::Receive, Some(from)) => {
                let mut session = self.session(&fields, &peer).await?;
                let subscribe =
                    async move { session.consumer_of(from).await.map(|it| (session, it)) };
                let (mut session, consumer) = timers.to_completion(subscribe).await?;
                let mut receive = session.receive(consumer);
                let wait = fields.wait().unwrap_or(self.settings.receive_time);
                reply.message = tokio::select! {
                    message = receive.wait(wait) => message?,
                    _ = listener.changed() => return Err(Status::Error.because(CloseReason::Shutdown)),
                };
                let response = hand_over(reply).await?;
                receive.acknowledge();
                return Ok(response);
            }
            (Verb::Send | Verb::Receive, None) => {
                return Err(Status::BadRequest.because("the field destination is missing"));
            }
        }
        hand_over(reply).await
    }

    /// Returns the session of the sid, or else one for this request alone.
    async fn session(&self, fields: &Fields, peer: &Peer) -> Result<SidGuard, OpenMqError> {
        match fields.get("sid") {
            Some(_) => self.resume(fields, peer).await,
            None => {
                let is_transacted = false;
                self.open(fields, peer, is_transacted).await.map(sids::lock_alone)
            }
        }
    }

    async fn open(
        &self,
        fields: &Fields,
        peer: &Peer,
        is_transacted: bool,
    ) -> Result<Session, OpenMqError> {
        let credentials = fields.credentials()?.unwrap_or(Credentials::Anonymous);
        let principal = self.log_in(credentials, peer).await?;
        Session::open(&self.service, principal, credentials.mechanism(), peer, is_transacted).await
    }

    async fn resume(&self, fields: &Fields, peer: &Peer) -> Result<SidGuard, OpenMqError> {
        let missing = || Status::NotFound.because("the field sid is missing");
        let session = self.sids.lock(fields.get("sid").ok_or_else(missing)?).await?;
        // A sid works on any connection, but not where its user could not have logged in.
        (self.service.broker.logins.check_resumed(session.principal(), peer))
            .map_err(|error| Status::InvalidLogin.because(error))?;
        Ok(session)
    }

    async fn log_in(
        &self,
        credentials: Credentials<'_>,
        peer: &Peer,
    ) -> Result<Principal, OpenMqError> {
        self.service.broker.logins.login(credentials, peer, LoginContext::new("ums")).await.map_err(|error| {
            tracing::warn!(peer = %peer.address, cause = ?error.to_string(), "refused a UMS request");
            Status::InvalidLogin.because(error)
        })
    }
}
