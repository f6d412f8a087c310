//! Responses whose types say what they hold, for the OpenAPI document.

use actix_web::{
    HttpRequest, HttpResponse, Responder,
    body::BoxBody,
    http::{StatusCode, header::CACHE_CONTROL},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::model::Refusal;

/// What a handler of JSON returns.
pub type Typed<T, const STATUS: u16 = 200> = Result<Json<T, STATUS>, Refusal>;

/// A JSON response. No cache may keep it, as it holds a key or a tenant's data.
pub struct Json<T, const STATUS: u16 = 200>(pub T);

impl<T, const STATUS: u16> Json<T, STATUS> {
    pub const STATUS_CODE: StatusCode = match STATUS {
        200 => StatusCode::OK,
        201 => StatusCode::CREATED,
        202 => StatusCode::ACCEPTED,
        _ => panic!("any other response is a refusal"),
    };
}

impl<T: Serialize, const STATUS: u16> Responder for Json<T, STATUS> {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        HttpResponse::build(Self::STATUS_CODE).insert_header((CACHE_CONTROL, "no-store")).json(self.0)
    }
}

/// There is nothing more to say.
#[derive(Serialize, ToSchema)]
pub struct Done {
    /// Always true.
    ok: bool,
}

pub const DONE: Json<Done> = Json(Done { ok: true });
