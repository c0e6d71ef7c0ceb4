//! What is wrong with a job or a policy, and where.

use serde::{Deserialize, Serialize};

/// One mistake in a document. Readers collect all that they find.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Fault {
    pub message: String,
    /// The key at fault, such as `steps[0].args[2]`; empty for the whole document.
    pub path: String,
    /// Counted from 1.
    pub line: Option<u32>,
    /// Counted from 1, in characters.
    pub column: Option<u32>,
}

impl Fault {
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { message: message.into(), path: path.into(), line: None, column: None }
    }
}
