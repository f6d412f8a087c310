//! The OpenAPI document. A [`Route`] holds a handler together with what its signature says, so that the two cannot part.

use std::any::type_name;

use actix_multipart::Multipart;
use actix_web::{FromRequest, Handler, HttpRequest, HttpResponse, Responder, http::Method, web::Data};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema, openapi::path::ParameterIn};

use super::{
    access::{Access, Admin},
    extract::{Body, Id, Query},
    reply::Json,
};
use crate::model::{Object, Refusal, json::to_value};

type Detail = Box<dyn FnOnce(&mut Operation)>;

const JSON: &str = "application/json";

/// One method of one path.
pub struct Route {
    pub path: &'static str,
    pub service: actix_web::Route,
    method: Method,
    summary: &'static str,
    /// As in `turnd::http::chat::start`.
    handler: &'static str,
    /// Only run when the document is asked for.
    details: Vec<Detail>,
}

impl Route {
    pub fn new<F, Arguments>(method: Method, path: &'static str, handler: F, summary: &'static str) -> Self
    where
        F: Handler<Arguments, Output: Responder + Describe>,
        Arguments: FromRequest + Describe + 'static,
    {
        let service = actix_web::web::method(method.clone()).to(handler);
        let route = Self { path, service, method, summary, handler: type_name::<F>(), details: Vec::new() };
        route.with(Arguments::describe).with(F::Output::describe)
    }

    fn with(mut self, detail: impl FnOnce(&mut Operation) + 'static) -> Self {
        self.details.push(Box::new(detail));
        self
    }

    /// A header that the handler reads.
    pub fn header(self, name: &'static str, description: &'static str) -> Self {
        self.with(move |operation| operation.header(name, description))
    }

    /// A JSON response of a handler that makes its own [`HttpResponse`].
    pub fn answers<T: ToSchema + 'static>(self, status: u16, description: &'static str) -> Self {
        self.with(move |operation| operation.answers::<T>(status, description))
    }

    /// A response that is not JSON, in any of these media types.
    pub fn sends(self, status: u16, types: &'static [&str], description: &'static str) -> Self {
        self.with(move |operation| {
            let response = &mut operation.json["responses"][status.to_string()];
            response["description"] = description.into();
            types.iter().for_each(|kind| response["content"][kind] = json!({}));
        })
    }

    /// turnd's own stream.
    pub fn streams(self) -> Self {
        let description = "The log, an event a line, as docs/api.md describes it. `Accept` chooses the format.";
        self.sends(200, &["application/x-ndjson", "text/event-stream"], description)
    }
}

/// An operation in the making, and the schemas of the whole document.
#[derive(Default)]
pub struct Operation {
    json: Value,
    schemas: Object,
}

impl Operation {
    fn parameter(&mut self, parameter: Value) {
        self.json["parameters"].as_array_mut().expect("an operation begins with a list").push(parameter);
    }

    fn header(&mut self, name: &str, description: &str) {
        let schema = json!({ "type": "string" });
        self.parameter(json!({ "name": name, "in": "header", "description": description, "schema": schema }));
    }

    fn takes(&mut self, kind: &str, schema: Value) {
        self.json["requestBody"] = json!({ "required": true, "content": { kind: { "schema": schema } } });
    }

    fn answers<T: ToSchema>(&mut self, status: impl ToString, description: &str) {
        let schema = self.schema::<T>();
        let response = &mut self.json["responses"][status.to_string()];
        response["description"] = description.into();
        response["content"][JSON] = json!({ "schema": schema });
    }

    /// Adds a type, and those that it is made of, to the document. Returns a reference to it.
    fn schema<T: ToSchema>(&mut self) -> Value {
        let mut all = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut all);
        for (name, schema) in all {
            let schema = to_value(&schema);
            let earlier = self.schemas.insert(name.clone(), schema.clone());
            assert!(earlier.is_none_or(|earlier| earlier == schema), "two types of the API are named {name}");
        }
        json!({ "$ref": format!("#/components/schemas/{}", T::name()) })
    }
}

/// What an argument or the result of a handler says about its operation.
pub trait Describe {
    fn describe(_: &mut Operation) {}
}

impl Describe for HttpRequest {}
impl Describe for HttpResponse {}
impl<T> Describe for Data<T> {}
/// The path names it.
impl<T> Describe for Id<T> {}

impl Describe for Access {
    fn describe(operation: &mut Operation) {
        operation.json["security"] = json!([{ "apiKey": [] }, { "userToken": [] }]);
        operation.header("X-User-Id", "With an API key: act as this user alone.");
    }
}

impl Describe for Admin {
    fn describe(operation: &mut Operation) {
        operation.json["security"] = json!([{ "adminKey": [] }]);
    }
}

impl<T: IntoParams> Describe for Query<T> {
    fn describe(operation: &mut Operation) {
        T::into_params(|| Some(ParameterIn::Query)).iter().for_each(|it| operation.parameter(to_value(it)));
    }
}

impl<T: ToSchema> Describe for Body<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schema::<T>();
        operation.takes(JSON, schema);
    }
}

impl Describe for Body {
    fn describe(operation: &mut Operation) {
        operation.takes(JSON, json!({ "type": "object" }));
    }
}

impl Describe for Multipart {
    fn describe(operation: &mut Operation) {
        let file = json!({ "type": "string", "format": "binary", "description": "Any field with a filename counts." });
        operation.takes("multipart/form-data", json!({ "type": "object", "properties": { "file": file } }));
    }
}

impl<T: ToSchema, const STATUS: u16> Describe for Json<T, STATUS> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>(STATUS, Self::STATUS_CODE.canonical_reason().unwrap_or_default());
    }
}

impl<T: Describe> Describe for Result<T, Refusal> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        operation
            .answers::<Refusal>("default", "A refusal. A product's hook may put a response of its own in its place.");
    }
}

macro_rules! describe_tuples {
    () => { impl Describe for () {} };
    ($first:ident $($rest:ident)*) => {
        impl<$first: Describe, $($rest: Describe),*> Describe for ($first, $($rest,)*) {
            fn describe(operation: &mut Operation) {
                $first::describe(operation);
                $($rest::describe(operation);)*
            }
        }
        describe_tuples!($($rest)*);
    };
}
describe_tuples!(A B C D E F);

/// The document, as `/openapi.json` and `turnd openapi` give it.
pub fn document(routes: Vec<Route>) -> String {
    let (mut operation, mut paths) = (Operation::default(), json!({}));
    for Route { path, method, summary, handler, details, .. } in routes {
        let name = handler.trim_start_matches("turnd::http::");
        let (id, tag) = (name.replace("::", "_"), name.split("::").next());
        operation.json = json!({ "operationId": id, "tags": [tag], "summary": summary, "parameters": [] });
        for name in path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
            let schema = json!({ "type": "string", "minLength": 1 });
            operation.parameter(json!({ "name": name, "in": "path", "required": true, "schema": schema }));
        }
        details.into_iter().for_each(|detail| detail(&mut operation));
        paths[path][method.as_str().to_lowercase()] = operation.json.take();
    }
    operation.schemas.sort_keys();
    let bearer = |description| json!({ "type": "http", "scheme": "bearer", "description": description });
    let document = json!({
        "openapi": "3.1.0",
        "info": { "title": "turnd", "description": env!("CARGO_PKG_DESCRIPTION"), "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "securitySchemes": {
                "apiKey": bearer("A tenant's API key."),
                "userToken": bearer("A token for one user."),
                "adminKey": bearer("The operator's key."),
            },
            "schemas": operation.schemas,
        },
    });
    format!("{document:#}\n")
}
