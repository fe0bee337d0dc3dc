//! Finding the route for a request.

use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::route::Route;
use crate::answer::Error;

pub(crate) struct Router(matchit::Router<&'static [Route]>);

type Parts = Vec<(String, String)>;

impl Router {
    pub(crate) fn new(table: &'static [Route]) -> Self {
        let mut router = matchit::Router::new();
        for routes in table.chunk_by(|one, other| one.path == other.path) {
            router.insert(routes[0].path, routes).expect("the routes of one path lie together");
        }
        Self(router)
    }

    /// Returns the route with the parts of the path that it names, decoded.
    pub(crate) fn find(&self, method: &Method, path: &str) -> Result<(Route, Parts), Error> {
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
        Ok((*route, found.params.iter().map(decode).collect::<Result<_, Error>>()?))
    }
}
