//! Lets one table hold `async fn`s whose answers have different types.

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::answer::{Answer, Error, NoDocument, Response};
use crate::call::ApiCall;

/// Every `async fn(&ApiCall) -> Answer<T>` is one.
pub(crate) trait Handler: Sync {
    fn run<'a>(&self, call: &'a ApiCall) -> BoxFuture<'a, Result<Response, Error>>;

    /// The schema of a successful answer, if that is JSON.
    fn schema(&self, schemas: &mut SchemaGenerator) -> Option<Schema>;
}

impl<F, T> Handler for F
where
    F: for<'a> HandlerFn<'a, Body = T> + Sync,
    T: Body,
{
    fn run<'a>(&self, call: &'a ApiCall) -> BoxFuture<'a, Result<Response, Error>> {
        self.start(call)
    }

    fn schema(&self, schemas: &mut SchemaGenerator) -> Option<Schema> {
        T::schema(schemas)
    }
}

/// The standard `AsyncFn` cannot say that its future is `Send`.
trait HandlerFn<'a> {
    type Body;

    fn start(&self, call: &'a ApiCall) -> BoxFuture<'a, Result<Response, Error>>;
}

impl<'a, F, A, T> HandlerFn<'a> for F
where
    F: Fn(&'a ApiCall) -> A,
    A: Future<Output = Answer<T>> + Send + 'a,
{
    type Body = T;

    fn start(&self, call: &'a ApiCall) -> BoxFuture<'a, Result<Response, Error>> {
        let answer = self(call);
        Box::pin(async { Ok(answer.await?.response) })
    }
}

trait Body {
    fn schema(schemas: &mut SchemaGenerator) -> Option<Schema>;
}

impl<T: JsonSchema> Body for T {
    fn schema(schemas: &mut SchemaGenerator) -> Option<Schema> {
        Some(schemas.subschema_for::<T>())
    }
}

impl Body for NoDocument {
    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}
