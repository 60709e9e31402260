//! `/openapi.json`, made from the handlers and their types, and `/docs`, which needs no network.

use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::error::ErrorBody;
use crate::http::Routes;
use crate::state::Server;

#[derive(OpenApi)]
#[openapi(
    info(title = "Voxhall", description = "One speech server that answers the APIs of many."),
    components(schemas(ErrorBody))
)]
struct Base;

pub(crate) fn describe(routes: Routes) -> Router<Server> {
    let (router, mut api) = Routes::with_openapi(Base::openapi()).merge(routes).split_for_parts();
    let failure = ResponseBuilder::new()
        .description("A refusal or a failure")
        .content("application/json", Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
    let copy = Json(api.clone());
    // With no validator, the page asks nothing of any other host.
    let page = SwaggerUi::new("/docs")
        .url("/openapi.json", api)
        .config(Config::from("/openapi.json").validator_url("none"));
    router.merge(page).route("/json", get(async || copy)).route("/redoc", get(Redirect::temporary("/docs/")))
}
