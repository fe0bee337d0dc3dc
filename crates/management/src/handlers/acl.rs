//! Showing and testing the rules of Mosquitto's `acl_file`, as this node has them.

use std::cmp::Ordering;
use std::path::Path;
use std::sync::Arc;

use ferrymq_access::{AclRules, AclVerdict, Realm, Realms, Right};
use ferrymq_api::{AclAnswer, AclCheck, AclRuleInfo, Listing, RealmInfo};
use ferrymq_message::{RoutingKey, topic};
use serde_json::Value;

use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;
use crate::listing::{Item, Listed, list_each};

pub(crate) async fn realms(call: &ApiCall) -> Answer<Vec<RealmInfo>> {
    let realms = current(call);
    let name_of = |path: &Path| path.display().to_string();
    let describe = |(name, realm): (&Arc<str>, &Realm)| RealmInfo {
        name: name.clone(),
        vhost: realms.vhost.clone(),
        allow_anonymous: realm.allows_anonymous,
        password_file: realm.passwords.as_ref().map(|(path, _)| name_of(path)),
        users: realm.passwords.as_ref().map_or(0, |(_, file)| file.users().len()),
        acl_file: realm.acl.as_ref().map(|(path, _)| name_of(path)),
        rules: realm.acl.as_ref().map_or(0, |(_, acl)| acl.rule_count()),
    };
    document(realms.by_name.iter().map(describe).collect())
}

pub(crate) async fn rules(call: &ApiCall) -> Answer<Listing<AclRuleInfo>> {
    list_each(call, |call, found| {
        let realms = current(call);
        let Some((_, acl)) = chosen(call, &realms)?.and_then(|it| it.acl.as_ref()) else {
            return Ok(());
        };
        let mut add = |section, user: Option<&Arc<str>>, rules: &AclRules| {
            for rule in rules.iter() {
                let (access, topic) = (rule.access.name(), rule.filter.clone());
                found(AclRuleInfo { line: rule.line, section, user: user.cloned(), access, topic });
            }
        };
        add("anonymous", None, &acl.anonymous);
        acl.users.iter().for_each(|(user, rules)| add("user", Some(user), rules));
        add("pattern", None, &acl.patterns);
        Ok(())
    })
    .await
}

pub(crate) async fn check(call: &ApiCall) -> Answer<AclCheck> {
    let name = call.option("topic").filter(|it| topic::is_valid(it));
    let name = name.ok_or_else(|| Error::bad_request("topic must be a topic, with no + or #"))?;
    let [user, client_id] =
        ["user", "client_id"].map(|it| call.option(it).filter(|it| !it.is_empty()));
    let realms = current(call);
    let realm = chosen(call, &realms)?
        .ok_or_else(|| Error::bad_request("the broker's settings are not Mosquitto's"))?;
    let key = RoutingKey { dotted: &topic::to_key(name), topic: Some(name) };
    let answer = |right| match &realm.acl {
        _ if right == Right::Write && topic::is_closed_to(name, client_id) => {
            AclAnswer { allowed: false, reason: topic::ONLY_THE_BROKER.to_owned(), line: None }
        }
        Some((_, acl)) => {
            let verdict = acl.of(user, client_id).check(right, key);
            let line = if let AclVerdict::Rule(rule) = &verdict { Some(rule.line) } else { None };
            AclAnswer { allowed: verdict.is_allowed(), reason: verdict.to_string(), line }
        }
        None => AclAnswer { allowed: true, reason: "there is no acl_file".to_owned(), line: None },
    };
    document(AclCheck { read: answer(Right::Read), write: answer(Right::Write) })
}

fn current(call: &ApiCall) -> Arc<Realms> {
    call.broker().catalog.read().realms().cloned().unwrap_or_default()
}

/// The realm that the query names, or else the first.
fn chosen<'a>(call: &ApiCall, realms: &'a Realms) -> Result<Option<&'a Realm>, Error> {
    let Some(name) = call.option("realm") else { return Ok(realms.by_name.values().next()) };
    let unknown = || Error::bad_request("realm must be a name that /api/acl has");
    realms.by_name.get(name).ok_or_else(unknown).map(Some)
}

impl Listed for AclRuleInfo {
    const SEARCHED: &[&str] = &["user", "access", "section"];

    fn name(&self) -> String {
        self.topic.to_string()
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        Some(match column {
            "user" => self.user.as_deref().into(),
            "access" => self.access.into(),
            "section" => self.section.into(),
            _ => return None,
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.line.cmp(&other.line)
    }
}

impl Item for AclRuleInfo {
    type Info = Self;

    fn describe(&self, _: &ApiCall) -> Self {
        self.clone()
    }
}
