//! The Model Context Protocol's tools. Each gives the JSON that the HTTP call gives.

use std::sync::{Arc, LazyLock};

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    JsonObject, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use thawline_core::{Kind, Result, error, json as values};
use thawline_engine::read::Constraints;
use thawline_jobs::Job;
use utoipa::PartialSchema;

use crate::failure::Outcome;
use crate::keys::Caller;
use crate::page::{Format, Page};
use crate::service::{QueryRequest, Service, allow_value, column_of};

const INSTRUCTIONS: &str = "Thawline serves SQL views that are kept up to date from Kafka. Call list_views, then describe_view for a \
    view's columns, key and an example. Use lookup for rows by key, and query for anything else. When an answer says \
    `truncated`, it is one page: send its next_cursor as `cursor` for the rest. Every error has a hint.";

static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let query = json!(QueryRequest::schema());
    let view = json!({
        "job": {"type": "string", "description": "The job that keeps the view."},
        "view": {"type": "string", "description": "The view's name, or job.view."},
    });
    let mut lookup = view.clone();
    lookup["where"] = json!({"type": "object", "description": "A value, or a list of values, for each column to match. Left out, all rows."});
    for option in ["limit", "cursor", "wait_for", "max_staleness_ms", "timeout_ms"] {
        lookup[option] = query["properties"][option].clone();
    }
    let object = |properties, required: &[&str]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let tools = [
        (
            "list_views",
            "Lists the views that you may read, with their columns, keys and indexes.",
            object(json!({}), &[]),
        ),
        (
            "describe_view",
            "Describes one view: columns, types, comments, key, indexes, row count, freshness and an example.",
            object(view, &["view"]),
        ),
        (
            "lookup",
            "Gives the rows of a view that have the given values. It is fastest on the key or on an indexed column.",
            object(lookup, &["view"]),
        ),
        (
            "query",
            "Runs one read-only SELECT in Flink SQL over the views of one job, named job.view, all at the same moment. It may \
             filter, join, aggregate and order. Quote names with backticks, and pass values as $1, $2 in `params`.",
            query,
        ),
    ];
    let annotations = ToolAnnotations::new().read_only(true).open_world(false);
    tools
        .map(|(name, text, schema)| {
            Tool::new(name, text, schema.as_object().cloned().unwrap_or_default())
                .annotate(annotations.clone())
        })
        .to_vec()
});

pub type Endpoint = StreamableHttpService<Tools, NeverSessionManager>;

/// Stateless, so that no call depends on an earlier one. The guard has checked Host and Origin.
pub fn endpoint(service: Arc<Service>) -> Endpoint {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let config =
        config.with_max_request_body_bytes(service.config.limits.body_bytes.as_u64() as usize);
    StreamableHttpService::new(move || Ok(Tools(service.clone())), Arc::default(), config)
}

pub struct Tools(Arc<Service>);

fn parse<T: DeserializeOwned>(arguments: impl Into<Json>) -> Result<T> {
    serde_json::from_value(arguments.into()).map_err(|cause| {
        error!(BadRequest, "the arguments do not fit: {cause}")
            .with_hint("Follow the tool's input schema.")
    })
}

fn text(page: Page) -> String {
    String::from_utf8(page.body).expect("JSON is UTF-8")
}

impl Tools {
    /// Takes `job` and `view` out of the arguments.
    fn view(&self, caller: &Caller, arguments: &mut JsonObject) -> Result<(Arc<Job>, usize)> {
        let job: Option<String> = parse(arguments.swap_remove("job"))?;
        let view: Option<String> = parse(arguments.swap_remove("view"))?;
        let view = view.ok_or_else(|| {
            error!(BadRequest, "the argument `view` is missing")
                .with_hint("Call list_views for the names.")
        })?;
        match view
            .split_once('.')
            .filter(|(prefix, _)| job.as_ref().is_none_or(|job| job == prefix))
        {
            Some((job, view)) => self.0.view(caller, Some(job), view),
            None => self.0.view(caller, job.as_deref(), &view),
        }
    }

    async fn lookup(&self, caller: &Caller, mut arguments: JsonObject) -> Outcome<String> {
        let found = self.view(caller, &mut arguments)?;
        let (view, mut constraints) = (&found.0.plan.views[found.1], Constraints::default());
        for (name, given) in
            parse::<Option<JsonObject>>(arguments.swap_remove("where"))?.unwrap_or_default()
        {
            let column = column_of(view, &name)?;
            let kind = &view.fields[column].ty.kind;
            let choices = given
                .as_array()
                .filter(|_| !matches!(kind, Kind::Array(_)))
                .map_or(std::slice::from_ref(&given), Vec::as_slice);
            constraints.listed.entry(column).or_default();
            choices.iter().try_for_each(|choice| {
                allow_value(&mut constraints, view, column, values::read(choice, kind))
            })?;
        }
        self.0.lookup(found, constraints, &parse(arguments)?, Format::Json).await.map(text)
    }

    async fn call(
        &self,
        caller: &Caller,
        tool: &Tool,
        mut arguments: JsonObject,
    ) -> Outcome<String> {
        let known = || {
            tool.input_schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(JsonObject::keys)
                .map(String::as_str)
        };
        if let Some(unknown) = arguments.keys().find(|given| !known().any(|known| known == *given))
        {
            let hint = format!("It takes: {}.", known().collect::<Vec<_>>().join(", "));
            return Err(error!(BadRequest, "{} has no argument `{unknown}`", tool.name)
                .with_hint(hint)
                .into());
        }
        match &*tool.name {
            "list_views" => Ok(json!(self.0.list_views(caller)).to_string()),
            "describe_view" => {
                Ok(json!(self.0.describe(&self.view(caller, &mut arguments)?)?).to_string())
            }
            "lookup" => loop {
                match self.lookup(caller, arguments.clone()).await {
                    Err(failure) if failure.is_superseded() => {}
                    outcome => return outcome,
                }
            },
            _ => self.0.query(caller, parse(arguments)?, Format::Json).await.map(text),
        }
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let server = Implementation::new("thawline", env!("CARGO_PKG_VERSION"));
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(server)
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(TOOLS.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown =
            || ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None);
        let tool = TOOLS.iter().find(|tool| tool.name == request.name).ok_or_else(unknown)?;
        let caller =
            context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Caller>());
        let caller =
            caller.ok_or_else(|| ErrorData::internal_error("the request has no caller", None))?;
        Ok(match self.call(caller, tool, request.arguments.unwrap_or_default()).await {
            Ok(json) => CallToolResult::success(vec![ContentBlock::text(json)]),
            Err(failure) => CallToolResult::error(vec![ContentBlock::text(failure.json())]),
        }
        .into())
    }
}
