//! Policies and operator policies.

use anyhow::{Context as _, Result};
use serde_json::json;

use super::Context;
use super::context::document;
use super::tables;
use crate::http::{if_found, path};
use crate::invocation::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub(super) enum Verb {
    /// Sets a policy, which acts at once on the queues and exchanges that it matches
    SetPolicy(Policy),
    /// Removes a policy
    ClearPolicy { name: String },
    /// Lists the policies of a virtual host
    ListPolicies,
    /// Sets an operator policy, whose limits cap those of policies and arguments
    SetOperatorPolicy(Policy),
    /// Removes an operator policy
    ClearOperatorPolicy { name: String },
    /// Lists the operator policies of a virtual host
    ListOperatorPolicies,
}

#[derive(clap::Args)]
pub(super) struct Policy {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// A JSON object, such as '{"max-length": 1000}'
    definition: String,
    /// Of the policies that match, the highest applies
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues, quorum_queues or streams
    #[arg(long, value_name = "KIND", default_value = "all")]
    apply_to: String,
}

const POLICIES: &str = "/api/policies";
const OPERATOR_POLICIES: &str = "/api/operator-policies";

impl Verb {
    pub(super) fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::SetPolicy(policy) => set(cx, POLICIES, "policy", &policy),
            Self::ClearPolicy { name } => clear(cx, POLICIES, "policy", &name),
            Self::ListPolicies => list(cx, POLICIES, "policies"),
            Self::SetOperatorPolicy(policy) => {
                set(cx, OPERATOR_POLICIES, "operator policy override", &policy)
            }
            Self::ClearOperatorPolicy { name } => {
                clear(cx, OPERATOR_POLICIES, "operator policy", &name)
            }
            Self::ListOperatorPolicies => list(cx, OPERATOR_POLICIES, "operator policy overrides"),
        }
    }
}

fn set(cx: &Context, root: &str, noun: &str, policy: &Policy) -> Result<()> {
    let Policy { name, pattern, definition, priority, apply_to } = policy;
    let vhost = &cx.vhost;
    cx.announce(format_args!(
        "Setting {noun} \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
         with priority \"{priority}\" for vhost \"{vhost}\" ..."
    ));
    let body = json!({
        "pattern": pattern,
        "definition": document(definition)?,
        "priority": priority,
        "apply-to": apply_to,
    });
    cx.find_vhost(vhost, Exit::Unavailable)?;
    cx.broker.put(&[root, path!("/{}/{}", vhost, name)].concat(), &body)?;
    Ok(())
}

fn clear(cx: &Context, root: &str, noun: &str, name: &str) -> Result<()> {
    let vhost = &cx.vhost;
    cx.announce(format_args!("Clearing {noun} \"{name}\" on vhost \"{vhost}\" ..."));
    if_found(cx.broker.delete(&[root, path!("/{}/{}", vhost, name)].concat()))?
        .with_context(|| format!("The {noun} \"{name}\" does not exist"))?;
    Ok(())
}

fn list(cx: &Context, root: &str, nouns: &str) -> Result<()> {
    cx.preface(format_args!("Listing {nouns} for vhost \"{}\" ...", cx.vhost));
    let columns = tables::POLICIES.default_columns()?;
    cx.list(&columns, &[root, path!("/{}", cx.existing_vhost()?)].concat())
}
