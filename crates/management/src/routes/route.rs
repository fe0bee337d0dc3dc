//! What a route is, and the words that the table is written in.

use ferrymq_access::Role;
use hyper::StatusCode;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::handler::Handler;
use crate::cluster::ClusterMerge;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequiredAccess {
    /// The handler runs with all rights, for whoever reaches the port.
    Anybody,
    Tagged(Role),
    /// The route is only on the control socket.
    Operator,
}

#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub handler: &'static dyn Handler,
    pub summary: &'static str,
    pub required_access: RequiredAccess,
    /// How the other nodes of a cluster take part in its answer.
    pub cluster_merge: ClusterMerge,
    /// Whether it answers with a [list](crate::listing).
    pub is_list: bool,
    /// Whether it needs the queues and bindings of all MQTT sessions, which a cluster may have to load.
    pub needs_all_sessions: bool,
    /// The names in its query, beyond those of every list.
    pub options: &'static [&'static str],
    pub body: Option<fn(&mut SchemaGenerator) -> Schema>,
}

pub(super) const fn get(
    path: &'static str,
    handler: &'static dyn Handler,
    summary: &'static str,
) -> Route {
    let required_access = RequiredAccess::Tagged(Role::Management);
    Route {
        method: "GET",
        path,
        handler,
        summary,
        required_access,
        cluster_merge: ClusterMerge::Here,
        is_list: false,
        needs_all_sessions: false,
        options: &[],
        body: None,
    }
}

pub(super) const fn list(
    path: &'static str,
    handler: &'static dyn Handler,
    summary: &'static str,
) -> Route {
    Route { is_list: true, ..get(path, handler, summary) }
}

pub(super) const fn put(
    path: &'static str,
    handler: &'static dyn Handler,
    summary: &'static str,
) -> Route {
    Route { method: "PUT", ..get(path, handler, summary) }
}

pub(super) const fn post(
    path: &'static str,
    handler: &'static dyn Handler,
    summary: &'static str,
) -> Route {
    Route { method: "POST", ..get(path, handler, summary) }
}

pub(super) const fn delete(
    path: &'static str,
    handler: &'static dyn Handler,
    summary: &'static str,
) -> Route {
    Route { method: "DELETE", ..get(path, handler, summary) }
}

impl Route {
    /// A route of another port than the API's, which is therefore not in the table.
    pub(crate) const fn unlisted(
        handler: &'static dyn Handler,
        required_access: RequiredAccess,
    ) -> Self {
        Self { required_access, ..get("", handler, "") }
    }

    pub(super) const fn needs(self, role: Role) -> Self {
        Self { required_access: RequiredAccess::Tagged(role), ..self }
    }

    pub(super) const fn for_operator(self) -> Self {
        Self { required_access: RequiredAccess::Operator, ..self }
    }

    pub(super) const fn joined(self) -> Self {
        Self { cluster_merge: ClusterMerge::Rows, options: &["complete"], ..self }
    }

    pub(super) const fn summing(self, fields: &'static [&'static str]) -> Self {
        Self { cluster_merge: ClusterMerge::Sum(fields), ..self }
    }

    /// The route is about an object that only one node has.
    pub(super) const fn at_holder(self) -> Self {
        Self { cluster_merge: ClusterMerge::FirstOtherThan(StatusCode::NOT_FOUND), ..self }
    }

    /// The answer has that status only if it has on every node.
    pub(super) const fn unanimous(self, status: StatusCode) -> Self {
        Self { cluster_merge: ClusterMerge::FirstOtherThan(status), ..self }
    }

    pub(super) const fn with_all_sessions(self) -> Self {
        Self { needs_all_sessions: true, ..self }
    }

    pub(super) const fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub(super) const fn asks(self, options: &'static [&'static str]) -> Self {
        Self { options, ..self }
    }
}
