use std::sync::Arc;

use axum::extract::multipart::{MultipartError, MultipartRejection};
use axum::extract::{DefaultBodyLimit, Multipart, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::extract::{Body, Key, Operator, Params, Viewer};
use super::{Located, Routes, located};
use crate::batches::apply::{self, Apply};
use crate::batches::plans;
use crate::batches::spares::{self, FromSpares};
use crate::batches::upgrade::{self, ReinstallPool};
use crate::batches::view::{BatchView, PlanView, RowView};
use crate::edge::intake::Intake;
use crate::edge::problem::{Problem, Reply};
use crate::edge::{BODY_LIMIT, UPLOAD_LIMIT, Upload, small_part};
use crate::inventory::{Defaults, MAX_FILE_BYTES};
use crate::model::batch::Outcome;
use crate::model::code::Code;
use crate::model::page::{Page, page_size};
use crate::model::text::{FieldError, from_json, one_line};
use crate::registry::Service;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(plan_import))
        .layer(DefaultBodyLimit::max(UPLOAD_LIMIT))
        .routes(routes!(plan_spares))
        .routes(routes!(plan_reinstall))
        .routes(routes!(show_plan, discard_plan))
        .routes(routes!(list_plan_rows))
        .routes(routes!(apply_plan))
}

fn created_plan(plan: PlanView) -> Located<PlanView> {
    located(StatusCode::CREATED, &format!("plans/{}", plan.id), plan)
}

#[derive(ToSchema)]
struct ImportForm {
    /// CSV, xlsx, JSON or YAML requests, BareMetalHosts or an install-config.
    #[schema(value_type = String, format = Binary)]
    file: Upload,
    /// As JSON: what each host gets unless the file says otherwise.
    #[schema(required = false)]
    options: Defaults,
}

impl ImportForm {
    async fn read(mut form: Multipart) -> Reply<Self> {
        let (mut file, mut options) = (None, None);
        while let Some(part) = form.next_field().await.map_err(unreadable)? {
            let (field, name) = (one_line(part.name().unwrap_or_default(), 80), part.file_name().map(str::to_owned));
            match field.as_str() {
                "file" if file.is_none() => {
                    file =
                        Some(Upload { name: name.unwrap_or_default(), bytes: part.bytes().await.map_err(unreadable)? });
                }
                "options" if options.is_none() => {
                    let bytes = small_part(part, &mut { BODY_LIMIT }).await.map_err(unreadable)?;
                    let too_large = || FieldError::new("options", format!("give at most {BODY_LIMIT} bytes"));
                    options = Some(read_options(&bytes.ok_or_else(too_large)?)?);
                }
                _ => return Err(FieldError::new(field, "the form takes one `file` and at most one `options`").into()),
            }
        }
        let file = file.ok_or_else(|| FieldError::new("file", "this field is required"))?;
        Ok(Self { file, options: options.unwrap_or_default() })
    }
}

fn read_options(bytes: &[u8]) -> Result<Defaults, FieldError> {
    let object: serde_json::Map<_, _> =
        serde_json::from_slice(bytes).map_err(|_| FieldError::new("options", "give a JSON object"))?;
    from_json(object.into()).map_err(|error| FieldError::new(format!("options.{}", error.field), error.message))
}

fn unreadable(error: MultipartError) -> Box<Problem> {
    match error.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            let detail = format!("the file is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
            Problem::new(status, Code::BodyTooLarge, detail).hint("Split it.")
        }
        _ => Problem::new(StatusCode::BAD_REQUEST, Code::UnreadableBody, error.body_text()),
    }
}

/// Plan to enroll a file's hosts
///
/// Changes no machine. The reply comes once the file is read; the plan is `ready` when every host has been checked.
#[utoipa::path(post, path = "/api/v1/plans/import", tag = "batches",
    request_body(content = ImportForm, content_type = "multipart/form-data"),
    responses((status = 201, description = "Being checked", body = PlanView)))]
async fn plan_import(
    State(service): State<Arc<Service>>,
    Operator(caller): Operator,
    Extension(intake): Extension<Arc<Intake>>,
    form: Result<Multipart, MultipartRejection>,
) -> Reply<Located<PlanView>> {
    let form = form.map_err(|_| {
        Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::NotAForm, "the body must be multipart/form-data")
            .hint("With curl: -F file=@rack.csv")
    })?;
    let turn = intake.upload_turn().await;
    let ImportForm { file, options } = ImportForm::read(form).await?;
    Ok(created_plan(plans::import(&service, &caller, &file.name, turn.tie(file.bytes), options).await?))
}

/// Plan to enroll spares
///
/// Changes no machine. Names and addresses that are in use are skipped.
#[utoipa::path(post, path = "/api/v1/plans/spares", tag = "batches", request_body = FromSpares,
    responses((status = 201, description = "Being checked", body = PlanView)))]
async fn plan_spares(
    State(service): State<Arc<Service>>,
    Operator(caller): Operator,
    Body(asked): Body<FromSpares>,
) -> Reply<Located<PlanView>> {
    Ok(created_plan(spares::plan(&service, &caller, &asked).await?))
}

/// Plan to reinstall a pool
///
/// Changes no machine. Applying the plan upgrades the pool's nodes one at a time.
#[utoipa::path(post, path = "/api/v1/plans/reinstall", tag = "batches", request_body = ReinstallPool,
    responses((status = 201, description = "Being checked", body = PlanView)))]
async fn plan_reinstall(
    State(service): State<Arc<Service>>,
    Operator(caller): Operator,
    Body(pool): Body<ReinstallPool>,
) -> Reply<Located<PlanView>> {
    Ok(created_plan(upgrade::plan(&service, &caller, pool).await?))
}

/// Show a plan
#[utoipa::path(get, path = "/api/v1/plans/{id}", tag = "batches", params(("id" = String, Path)),
    responses((status = 200, description = "The plan", body = PlanView)))]
async fn show_plan(State(service): State<Arc<Service>>, Viewer(caller): Viewer, Key(id): Key) -> Reply<Json<PlanView>> {
    Ok(Json(plans::show(&service, &caller, &id).await?))
}

/// Discard a plan
///
/// Stops its checks. Any plan is discarded after 24 hours.
#[utoipa::path(delete, path = "/api/v1/plans/{id}", tag = "batches", params(("id" = String, Path)),
    responses((status = 204, description = "Discarded")))]
async fn discard_plan(
    State(service): State<Arc<Service>>,
    Operator(caller): Operator,
    Key(id): Key,
) -> Reply<StatusCode> {
    plans::discard(&service, &caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RowParams {
    outcome: Option<Outcome>,
    /// The `next` of the previous page.
    cursor: Option<u32>,
    /// 100 unless given; at most 1000.
    limit: Option<u32>,
}

/// List a plan's rows
///
/// In the order of the file.
#[utoipa::path(get, path = "/api/v1/plans/{id}/rows", tag = "batches", params(("id" = String, Path), RowParams),
    responses((status = 200, description = "One page", body = Page<RowView>)))]
async fn list_plan_rows(
    State(service): State<Arc<Service>>,
    Viewer(caller): Viewer,
    Key(id): Key,
    Params(params): Params<RowParams>,
) -> Reply<Json<Page<RowView>>> {
    Ok(Json(plans::rows(&service, &caller, &id, params.outcome, params.cursor, page_size(params.limit)).await?))
}

/// Apply a plan
///
/// Creates a batch that erases the machines which the plan saw, or with `rehearse` only boots them. A repeat returns
/// the same batch.
#[utoipa::path(post, path = "/api/v1/plans/{id}/apply", tag = "batches", params(("id" = String, Path)), request_body = Apply,
    responses((status = 201, description = "Stored", body = BatchView)))]
async fn apply_plan(
    State(service): State<Arc<Service>>,
    Operator(caller): Operator,
    Key(id): Key,
    Body(order): Body<Apply>,
) -> Reply<Located<BatchView>> {
    let batch = apply::apply(&service, &caller, &id, &order).await?;
    Ok(located(StatusCode::CREATED, &format!("batches/{}", batch.id), batch))
}
