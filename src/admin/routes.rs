//! The admin port's read-only endpoints. The server checks the token before it calls them.

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::query::parse_id;
use super::{ExecutionQuery, ExecutionView, Period, Rate, Report, activity, executions_csv, invoice_csv};
use crate::store::{Filter, Store, Text};
use crate::wire::Refusal;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 500;
const MAX_CHARS: usize = 65_536;
const MAX_CSV_ROWS: usize = 100_000;
const MAX_TREE: usize = 2000;
const TREE_CHARS: usize = 200;

const JSON: &str = "application/json";
const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

type Outcome<T = Response<Bytes>> = Result<T, Refusal>;

fn invalid(cause: impl ToString) -> Refusal {
    Refusal::invalid(cause.to_string())
}

fn missing(what: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "not_found", format!("no {what} has this id"))
}

/// Only an operator reads this, so it has the store's own words.
fn unavailable(cause: impl ToString) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", cause.to_string())
}

fn refuse(refusal: Refusal) -> Response<Bytes> {
    let mut response = respond(JSON, refusal.body());
    *response.status_mut() = refusal.status;
    response
}

/// Answers the request, or returns `None` if its method and path are not served here.
pub async fn route(store: &Store, credits_per_usd: f64, request: &Parts) -> Option<Response<Bytes>> {
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return None;
    }
    let (path, query) = (request.uri.path(), request.uri.query().unwrap_or_default());
    if let Some((media_type, content)) = activity::file(path) {
        return Some(respond(media_type, content));
    }
    let api = Api { store, rate: Rate(credits_per_usd), query };
    let path = path.strip_prefix("/admin/")?;
    let outcome = match path.split_once('/').ok_or(path) {
        Err("executions") => api.executions().await,
        Err("executions.csv") => api.executions_csv().await,
        Ok(("executions", id)) => api.execution(id).await,
        Ok(("requests", id)) => api.request(id).await,
        Err("report") => api.report().await,
        Err("report.csv") => api.report_csv().await,
        _ => return None,
    };
    Some(outcome.unwrap_or_else(refuse))
}

#[derive(Deserialize)]
struct Paging {
    limit: Option<usize>,
    chars: Option<usize>,
}

#[derive(Serialize)]
struct Page {
    data: Vec<ExecutionView>,
    /// The `before` that gets the next page.
    next: Option<String>,
}

struct Api<'a> {
    store: &'a Store,
    rate: Rate,
    query: &'a str,
}

impl Api<'_> {
    async fn executions(&self) -> Outcome {
        let is_paging = |pair: &&str| pair.starts_with("limit=") || pair.starts_with("chars=");
        let (paging, filters): (Vec<_>, Vec<_>) = self.query.split('&').partition(is_paging);
        let bounds =
            || Refusal::invalid(format!("`limit` is from 1 to {MAX_LIMIT}, and `chars` from 0 to {MAX_CHARS}"));
        let Paging { limit, chars } = parse(&paging.join("&")).map_err(|_| bounds())?;
        let (limit @ 1..=MAX_LIMIT, chars @ 0..=MAX_CHARS) =
            (limit.unwrap_or(DEFAULT_LIMIT), chars.unwrap_or(MAX_CHARS))
        else {
            return Err(bounds());
        };
        json(&self.page(parse::<ExecutionQuery>(&filters.join("&"))?.into(), limit, chars).await?)
    }

    async fn page(&self, filter: Filter, limit: usize, chars: usize) -> Outcome<Page> {
        let rows = self.store.executions(filter, limit + 1, Text::Start(chars)).await.map_err(unavailable)?;
        let next = (rows.len() > limit).then(|| rows[limit - 1].id.to_string());
        Ok(Page { data: rows.into_iter().take(limit).map(|row| ExecutionView::new(row, self.rate)).collect(), next })
    }

    async fn executions_csv(&self) -> Outcome {
        let (filter, mut body) = (parse::<ExecutionQuery>(self.query)?.into(), Vec::new());
        let written = executions_csv(self.store, self.rate, filter, MAX_CSV_ROWS + 1, &mut body).await;
        if written.map_err(unavailable)? > MAX_CSV_ROWS {
            let advice = "narrow the filters, or run `sublet log --csv --all`";
            return Err(Refusal::invalid(format!("more than {MAX_CSV_ROWS} executions match: {advice}")));
        }
        Ok(download(body))
    }

    async fn execution(&self, id: &str) -> Outcome {
        let found = self.store.execution(parse_id(id).map_err(invalid)?).await.map_err(unavailable)?;
        json(&ExecutionView::new(found.ok_or_else(|| missing("execution"))?, self.rate))
    }

    async fn request(&self, id: &str) -> Outcome {
        let id = parse_id(id).map_err(invalid)?;
        let Page { mut data, next } =
            self.page(Filter { request_id: Some(id), ..Filter::default() }, MAX_TREE, TREE_CHARS).await?;
        if data.is_empty() {
            return Err(missing("request"));
        }
        if data.iter().all(|row| row.id != row.request_id) {
            let root = self.store.execution(id).await.map_err(unavailable)?;
            data.extend(root.map(|root| ExecutionView::new(root, self.rate)));
        }
        data.reverse();
        json(&Page { data, next })
    }

    async fn report(&self) -> Outcome {
        let hours = parse::<Period>(self.query)?.hours().map_err(invalid)?;
        json(&Report::read(self.store, self.rate, hours).await.map_err(unavailable)?)
    }

    async fn report_csv(&self) -> Outcome {
        let (hours, mut body) = (parse::<Period>(self.query)?.hours().map_err(invalid)?, Vec::new());
        invoice_csv(self.store, self.rate, hours, &mut body).await.map_err(unavailable)?;
        Ok(download(body))
    }
}

fn parse<T: DeserializeOwned>(query: &str) -> Outcome<T> {
    serde_urlencoded::from_str(query).map_err(invalid)
}

fn json(value: &impl Serialize) -> Outcome {
    Ok(respond(JSON, serde_json::to_vec(value).map_err(unavailable)?))
}

fn download(csv: Vec<u8>) -> Response<Bytes> {
    let mut response = respond("text/csv; charset=utf-8", csv);
    response.headers_mut().insert(header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    response
}

fn respond(media_type: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    let headers = SAFETY_HEADERS.into_iter().chain([(header::CONTENT_TYPE, media_type)]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
