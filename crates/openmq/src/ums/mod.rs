//! UMS, the Universal Message Service: JMS over plain HTTP requests.
//!
//! Its two APIs, [`simple`] and [`soap`], only differ in how they write an [`Order`] and a
//! [`Reply`]. A request is a future that is dropped when its caller hangs up, so each step here
//! leaves its session sound if it is the last.

mod forward;
mod http;
mod monitor;
mod order;
mod parcel;
mod session;
mod sids;
mod simple;
mod soap;
mod xml;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::Duration;

use ferrymq_broker::{Closure, Credentials, Peer, Principal};
use ferrymq_net::http::Response;
use tokio::sync::watch;

use self::forward::Errands;
use self::http::Api;
use self::order::{Fields, Order, Reply, Verb};
use self::session::Session;
use self::sids::{Lease, Sids};
use crate::Service;
use crate::fault::{Fault, Status};

#[derive(Debug, Clone)]
pub struct UmsSettings {
    /// The origins whose pages may call. With none, any may.
    pub allowed_origins: Vec<String>,
    /// How long a sid lasts without a request.
    pub idle_time: Duration,
    /// For a receive that names no wait, or one out of range.
    pub receive_time: Duration,
    pub max_sids: usize,
}

impl UmsSettings {
    pub const MAX_RECEIVE_TIME: Duration = Duration::from_secs(60);
}

impl Default for UmsSettings {
    fn default() -> Self {
        Self {
            allowed_origins: Vec::new(),
            idle_time: Duration::from_secs(7 * 60),
            receive_time: Duration::from_secs(7),
            max_sids: 100_000,
        }
    }
}

pub struct Ums {
    service: Arc<Service>,
    settings: UmsSettings,
    sids: Arc<Sids>,
    errands: Errands,
    offered: Once,
    /// Whether each order is logged.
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
            errands: Errands::default(),
            offered: Once::new(),
            is_debugging: AtomicBool::new(false),
        })
    }

    async fn carry_out(&self, order: Order, api: Api, caller: Caller) -> Result<Response, Fault> {
        self.trace(order.verb, &order.fields, &caller.peer);
        match forward::holder(&self.service.broker, &order) {
            Some(holder) => self.forward(holder, order, api, caller).await,
            None => self.perform(order, api, caller, |reply| api.write(reply)).await,
        }
    }

    /// A message is acknowledged only if `hand_over` succeeds.
    async fn perform<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        order: Order,
        api: Api,
        caller: Caller,
        hand_over: impl FnOnce(Reply) -> F,
    ) -> Result<T, Fault> {
        let Caller { peer, mut listener } = caller;
        let Order { verb, fields, destination, message } = order;
        let mut reply = Reply::new(verb, destination.clone());
        match (verb, destination) {
            (Verb::Login, _) => {
                let is_transacted = fields.is_true("transacted");
                reply.sid = Some(self.sids.keep(self.open(&fields, &peer, is_transacted).await?)?);
            }
            (Verb::Close, _) => match self.resume(&fields, &peer).await {
                Ok(mut session) => session.close().await?,
                Err(fault) if fault.status == Status::NotFound => {}
                Err(fault) => return Err(fault),
            },
            (Verb::Commit, _) => self.resume(&fields, &peer).await?.commit().await?,
            (Verb::Rollback, _) => self.resume(&fields, &peer).await?.roll_back()?,
            (Verb::Send, Some(to)) => {
                self.session(&fields, &peer).await?.send(&to, api.body_kind(), &message).await?;
            }
            (Verb::Receive, Some(from)) => {
                let mut session = self.session(&fields, &peer).await?;
                let mut receipt = session.receive(from)?;
                let wait = fields.wait().unwrap_or(self.settings.receive_time);
                reply.message = tokio::select! {
                    message = receipt.wait(wait) => message?,
                    _ = listener.changed() => return Err(Status::Error.because(Closure::Shutdown)),
                };
                let response = hand_over(reply).await?;
                receipt.acknowledge();
                return Ok(response);
            }
            (Verb::Send | Verb::Receive, None) => {
                return Err(Status::BadRequest.because("the field destination is missing"));
            }
        }
        hand_over(reply).await
    }

    /// That of the sid, or else one for this request alone.
    async fn session(&self, fields: &Fields, peer: &Peer) -> Result<Lease, Fault> {
        match fields.get("sid") {
            Some(_) => self.resume(fields, peer).await,
            None => self.open(fields, peer, false).await.map(sids::lease_alone),
        }
    }

    async fn open(
        &self,
        fields: &Fields,
        peer: &Peer,
        is_transacted: bool,
    ) -> Result<Session, Fault> {
        let credentials = fields.credentials()?.unwrap_or(Credentials::Anonymous);
        let principal = self.log_in(credentials, peer).await?;
        Session::open(&self.service, principal, credentials.mechanism(), peer, is_transacted)
    }

    async fn resume(&self, fields: &Fields, peer: &Peer) -> Result<Lease, Fault> {
        let missing = || Status::NotFound.because("the field sid is missing");
        let session = self.sids.lease(fields.get("sid").ok_or_else(missing)?).await?;
        // A sid works on any connection, but not where its user could not have logged in.
        (self.service.broker.check_resumed(session.principal(), peer))
            .map_err(|error| Status::InvalidLogin.because(error))?;
        Ok(session)
    }

    async fn log_in(&self, credentials: Credentials<'_>, peer: &Peer) -> Result<Principal, Fault> {
        ferrymq_net::log_in(&self.service.broker, credentials, peer).await.map_err(|error| {
            tracing::warn!(peer = %peer.address, cause = ?error.to_string(), "refused a UMS request");
            Status::InvalidLogin.because(error)
        })
    }
}
