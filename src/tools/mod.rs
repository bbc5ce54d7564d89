//! Sublet's own tools: a client for MCP servers, over stdio and Streamable HTTP.

mod catalogue;
mod connect;
mod link;
mod results;
mod schema;
mod secrets;

use std::sync::Arc;

use rmcp::model::{CallToolRequestParams, CallToolResponse, JsonObject};
use rmcp::service::ServiceError;

use catalogue::Catalogue;
pub use catalogue::ServerTool;
use link::Link;
pub use results::Content;

use crate::config::Secret;
pub use crate::config::{ServerSpec, Transport};

/// One MCP server, connected on first use and again after it is lost. Dropping it stops a child process.
///
/// Errors are sentences for a model to read. What an operator needs beyond them is logged.
pub struct ToolServer {
    link: Arc<Link>,
    catalogue: Catalogue,
}

impl ToolServer {
    pub fn new(spec: ServerSpec) -> Arc<Self> {
        Arc::new(Self { link: Arc::new(Link::new(spec)), catalogue: Catalogue::default() })
    }

    pub fn spec(&self) -> &ServerSpec {
        &self.link.spec
    }

    /// The server's tools, sorted by name. Once there is a list, this neither waits nor fails.
    pub async fn tools(&self) -> Result<Arc<[ServerTool]>, String> {
        self.catalogue.get(&self.link).await
    }

    /// Calls `tool`, by the server's own name for it, with the model's JSON text. The server's secrets and
    /// `secrets` are taken out of what it says before that is cut to size.
    ///
    /// The call is sent at most once. Dropping the future tells the server to cancel it.
    pub async fn call(&self, tool: &str, arguments: &str, secrets: &[Secret]) -> Result<Vec<Content>, String> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(parse_arguments(arguments)?);
        let session = self.link.session().await?;
        let timeout = self.spec().timeout;
        let Ok(response) = tokio::time::timeout(timeout, session.peer.call_tool_once(request)).await else {
            // The tool may be slow, or the server stuck. A listing tells which, and replaces a stuck server.
            self.catalogue.refresh(&self.link);
            return Err(format!("The tool did not answer within {timeout:?}. It may have run."));
        };
        let explain = |text: &str| results::error_text(&self.link.secrets.scrub_with(secrets, text));
        match response {
            Ok(CallToolResponse::Complete(result)) if result.is_error == Some(true) => {
                Err(explain(&results::text_of(result)))
            }
            Ok(CallToolResponse::Complete(result)) => {
                Ok(results::content_of(result, |text| self.link.credentials.scrub_with(secrets, text)))
            }
            Ok(_) => Err("The tool needs input from a person or runs as a task, and neither is supported.".into()),
            Err(ServiceError::McpError(error)) => Err(explain(&error.message)),
            Err(ServiceError::ResponseTooLarge { .. }) => Err("The tool's result is too large. Ask for less.".into()),
            Err(ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. }) => {
                Err("The tool's result could not be read. The tool may have run.".into())
            }
            Err(error) => {
                self.link.lost(&session, &error);
                Err(format!("The tool server `{}` failed during the call. The tool may have run.", self.spec().name))
            }
        }
    }

    /// Disconnects, and waits a few seconds for a child process to exit. A later use connects again.
    pub async fn close(&self) {
        self.catalogue.stop_refreshing();
        self.link.close().await;
    }
}

fn parse_arguments(text: &str) -> Result<JsonObject, String> {
    // Models send nothing at all to a tool without parameters.
    if text.trim().is_empty() {
        return Ok(JsonObject::new());
    }
    serde_json::from_str(text)
        .map_err(|error| results::error_text(&format!("The arguments must be a JSON object: {error}")))
}
