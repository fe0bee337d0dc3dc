//! What a route is, and finding the one for a request.

mod table;

use ferrymq_broker::Role;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};

pub(crate) use self::table::ROUTES;
use crate::answer::{Answer, Error};
use crate::call::Call;
use crate::cluster::Reach;

pub(crate) type Handler = fn(&Call) -> Answer;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    /// The handler runs with all rights, for whoever reaches the port.
    Anybody,
    Tagged(Role),
    /// On the control socket alone.
    Operator,
}

#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub handler: Handler,
    pub summary: &'static str,
    pub audience: Audience,
    /// How the other nodes of a cluster take part in its answer.
    pub reach: Reach,
    /// Whether it answers with a [list](crate::listing).
    pub is_list: bool,
    /// The names in its query, beyond those of every list.
    pub options: &'static [&'static str],
    pub body: Option<fn(&mut SchemaGenerator) -> Schema>,
}

const fn get(path: &'static str, handler: Handler, summary: &'static str) -> Route {
    let audience = Audience::Tagged(Role::Management);
    Route {
        method: "GET",
        path,
        handler,
        summary,
        audience,
        reach: Reach::Here,
        is_list: false,
        options: &[],
        body: None,
    }
}

const fn list(path: &'static str, handler: Handler, summary: &'static str) -> Route {
    Route { is_list: true, ..get(path, handler, summary) }
}

const fn put(path: &'static str, handler: Handler, summary: &'static str) -> Route {
    Route { method: "PUT", ..get(path, handler, summary) }
}

const fn post(path: &'static str, handler: Handler, summary: &'static str) -> Route {
    Route { method: "POST", ..get(path, handler, summary) }
}

const fn delete(path: &'static str, handler: Handler, summary: &'static str) -> Route {
    Route { method: "DELETE", ..get(path, handler, summary) }
}

impl Route {
    const fn needs(self, role: Role) -> Self {
        Self { audience: Audience::Tagged(role), ..self }
    }

    const fn for_operator(self) -> Self {
        Self { audience: Audience::Operator, ..self }
    }

    const fn joined(self) -> Self {
        Self { reach: Reach::Rows, options: &["complete"], ..self }
    }

    const fn summing(self, fields: &'static [&'static str]) -> Self {
        Self { reach: Reach::Sum(fields), ..self }
    }

    /// Of an object that one node has.
    const fn at_holder(self) -> Self {
        Self { reach: Reach::FirstBut(StatusCode::NOT_FOUND), ..self }
    }

    /// It has that status only if it has on every node.
    const fn unanimous(self, status: StatusCode) -> Self {
        Self { reach: Reach::FirstBut(status), ..self }
    }

    const fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    const fn asks(self, options: &'static [&'static str]) -> Self {
        Self { options, ..self }
    }
}

pub(crate) struct Router(matchit::Router<&'static [Route]>);

type Parts = Vec<(String, String)>;

impl Router {
    pub(crate) fn new() -> Self {
        let mut router = matchit::Router::new();
        for routes in ROUTES.chunk_by(|one, other| one.path == other.path) {
            router.insert(routes[0].path, routes).expect("the routes of one path lie together");
        }
        Self(router)
    }

    /// With the parts of the path that the route names, decoded.
    pub(crate) fn find(
        &self,
        method: &Method,
        path: &str,
    ) -> Result<(&'static Route, Parts), Error> {
        let found = self.0.at(path.trim_end_matches('/')).map_err(|_| Error::not_found())?;
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let route = found.value.iter().find(|route| route.method == method).ok_or_else(|| {
            let allowed: Vec<_> = found.value.iter().map(|route| route.method).collect();
            let reason = format_args!("this path takes {}", allowed.join(", "));
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", reason)
        })?;
        let decode = |(name, value): (&str, &str)| {
            let value = percent_decode_str(value)
                .decode_utf8()
                .map_err(|_| Error::bad_request("the path is not UTF-8"))?;
            Ok((name.to_owned(), value.into_owned()))
        };
        Ok((route, found.params.iter().map(decode).collect::<Result<_, Error>>()?))
    }
}
