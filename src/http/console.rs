//! The console's page and the client that it uses, embedded in the binary. They hold no tenant's data.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    http::header::{self, ETag, EntityTag, IfNoneMatch},
    web::{Path, ServiceConfig, get},
};
use rust_embed::{Embed, EmbeddedFile};

use super::{Answer, at};
use crate::model::Refusal;

/// Only the page's own files run or load. With no trusted type allowed, no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "console"]
struct Console;

#[derive(Embed)]
#[folder = "client"]
struct Client;

pub fn routes(config: &mut ServiceConfig) {
    let page = async |request: HttpRequest| respond(&request, Console::get("index.html"));
    config
        .service(at("/").route(get().to(page)))
        .service(at(r"/console/{file:.+\.(?:js|css|svg)}").route(get().to(asset::<Console>)))
        .service(at(r"/client/{file:.+\.js}").route(get().to(asset::<Client>)));
}

async fn asset<Folder: Embed>(request: HttpRequest, name: Path<String>) -> Answer {
    respond(&request, Folder::get(&name))
}

fn respond(request: &HttpRequest, file: Option<EmbeddedFile>) -> Answer {
    let EmbeddedFile { data, metadata } = file.ok_or_else(|| Refusal::not_found("file"))?;
    let tag = EntityTag::new_strong(hex::encode(metadata.sha256_hash()));
    let is_cached =
        matches!(request.get_header(), Some(IfNoneMatch::Items(tags)) if tags.iter().any(|other| other.weak_eq(&tag)));
    let mut response = if is_cached { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    response
        .insert_header(ETag(tag))
        // Names carry no version, so a browser must ask each time whether turnd was upgraded.
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CROSS_ORIGIN_OPENER_POLICY, "same-origin"));
    if is_cached {
        return Ok(response.finish());
    }
    Ok(response.content_type(format!("{}; charset=utf-8", metadata.mimetype())).body(data.into_owned()))
}
