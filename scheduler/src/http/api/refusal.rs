//! Every error of the API, as a problem document.

use crate::cluster::Refusal;
use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use kernq_jobs::api::Problem;
use kernq_jobs::fault::Fault;

use crate::outputs;

pub const CONTENT_TYPE: &str = "application/problem+json";

pub type Result<T, E = Refused> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refused {
    status: StatusCode,
    detail: String,
    errors: Vec<Fault>,
}

impl Refused {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), errors: Vec::new() }
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn too_large(what: &str, limit: u64) -> Self {
        let limit = bytesize::ByteSize(limit);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} may be {limit} at most"))
    }

    /// `what` is `job` or `policy`.
    pub fn faults(what: &str, errors: Vec<Fault>) -> Self {
        let detail = match &errors[..] {
            [only] => format!("the {what} has a fault: {}", only.message),
            several => format!("the {what} has {} faults", several.len()),
        };
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, detail, errors }
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let Self { status, detail, errors } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("a request failed: {}", detail.escape_debug());
        }
        let title = status.canonical_reason().unwrap_or_default().into();
        let problem = Problem { title, status: status.as_u16(), detail, errors };
        let kind = [(header::CONTENT_TYPE, CONTENT_TYPE)];
        let mut response = (status, kind, Json(problem)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<kernq_store::Error> for Refused {
    fn from(error: kernq_store::Error) -> Self {
        use kernq_store::Error as E;
        let status = match &error {
            E::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            E::Unavailable(_) | E::Deposed | E::Closed => StatusCode::SERVICE_UNAVAILABLE,
            E::NoSuchJob(_) => StatusCode::NOT_FOUND,
            E::Conflict(_) => StatusCode::CONFLICT,
            E::KeyReused | E::WrongDigest { .. } | E::MissingBlob(_) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            E::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            E::Upload(_) => StatusCode::BAD_REQUEST,
            E::Corrupt(_) | E::Setup(_) | E::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Faults(faults) => Self::faults("job", faults),
            Refusal::Store(error) => error.into(),
        }
    }
}

impl From<outputs::Error> for Refused {
    fn from(error: outputs::Error) -> Self {
        match error {
            outputs::Error::Missing(detail) => Self::not_found(detail),
            outputs::Error::Store(error) => error.into(),
            outputs::Error::Unfit(_) | outputs::Error::Gone => Self::conflict(error.to_string()),
        }
    }
}
