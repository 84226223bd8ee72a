//! Finds, lists and describes jobs and views, as far as a caller may see them.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};
use thawline_core::{Result, bail, error};
use thawline_engine::read::{self, Access, Constraints};
use thawline_jobs::Job;
use thawline_jobs::status::{State, Status, ViewStatus};
use thawline_sql::plan::View;
use utoipa::ToSchema;

use crate::keys::Caller;
use crate::page;
use crate::service::Service;

#[derive(Serialize, ToSchema)]
pub struct Listed {
    job: String,
    state: State,
    #[serde(flatten)]
    view: ViewStatus,
}

#[derive(Serialize, ToSchema)]
pub struct Views {
    views: Vec<Listed>,
}

#[derive(Serialize, ToSchema)]
pub struct Description {
    #[serde(flatten)]
    listed: Listed,
    /// Null until the job has been live.
    staleness_ms: Option<u64>,
    example: Example,
}

/// A row of the view, if it has any, and two ways to ask for it.
#[derive(Serialize, ToSchema)]
pub struct Example {
    #[schema(value_type = Option<Object>)]
    row: Json,
    /// The arguments of the MCP tool `lookup`.
    #[schema(value_type = Object)]
    lookup: Json,
    sql: String,
    params: Vec<Json>,
}

fn listed(job: &Job, view: &View) -> Listed {
    let current = job.current();
    Listed {
        job: job.name.clone(),
        state: job.state(),
        view: ViewStatus::new(view, current.as_ref().map(|(epoch, _)| &**epoch)),
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A reader of only some views learns nothing about the rest of the job.
pub fn status_for(caller: &Caller, job: &Job) -> Status {
    let mut status = job.status();
    if !caller.reads_whole(&job.name) {
        status.views.retain(|view| caller.reads(&job.name, &view.name));
        status = Status {
            error: None,
            warnings: Vec::new(),
            tables: Vec::new(),
            operators: Vec::new(),
            sinks: Vec::new(),
            change: None,
            ..status
        };
    }
    // Hot keys are values from steps that no view need show.
    status
        .operators
        .iter_mut()
        .for_each(|operator| operator.hot_keys.retain(|_| caller.is_admin()));
    status
}

impl Service {
    /// What a caller may not read is forbidden whether or not it exists.
    pub fn job(&self, caller: &Caller, name: &str) -> Result<Arc<Job>> {
        if !caller.reads_some_of(name) {
            bail!(Forbidden, "this key may not read job `{name}`");
        }
        self.jobs.get(name).ok_or_else(|| {
            error!(NotFound, "there is no job `{name}`")
                .suggest(name, self.jobs_for(caller).iter().map(|job| &*job.name))
        })
    }

    pub fn jobs_for(&self, caller: &Caller) -> Vec<Arc<Job>> {
        self.jobs.all().values().filter(|job| caller.reads_some_of(&job.name)).cloned().collect()
    }

    fn readable(&self, caller: &Caller) -> Vec<(Arc<Job>, usize)> {
        let views = self
            .jobs_for(caller)
            .into_iter()
            .flat_map(|job| (0..job.plan.views.len()).map(move |view| (job.clone(), view)));
        views.filter(|(job, view)| caller.reads(&job.name, &job.plan.views[*view].name)).collect()
    }

    /// A job and the index of a view in it. The job may be left out if only one has such a view.
    pub fn view(
        &self,
        caller: &Caller,
        job: Option<&str>,
        name: &str,
    ) -> Result<(Arc<Job>, usize)> {
        let not_found = || {
            let full_name = job.map_or(name.to_owned(), |job| format!("{job}.{name}"));
            let known: Vec<_> = self
                .readable(caller)
                .iter()
                .map(|(job, view)| format!("{}.{}", job.name, job.plan.views[*view].name))
                .collect();
            error!(NotFound, "there is no view `{full_name}`")
                .with_hint("List the views to see their names.")
                .suggest(&full_name, known.iter().map(String::as_str))
        };
        let Some(job) = job else {
            let mut found = self
                .readable(caller)
                .into_iter()
                .filter(|(job, view)| job.plan.views[*view].name == name);
            return match (found.next().ok_or_else(not_found)?, found.next()) {
                (_, Some((other, _))) => {
                    Err(error!(BadRequest, "several jobs have a view `{name}`")
                        .with_hint(format!("Name the job too, as in {}.{name}.", other.name)))
                }
                (only, None) => Ok(only),
            };
        };
        if !caller.reads(job, name) {
            return Err(error!(Forbidden, "this key may not read `{job}.{name}`")
                .with_hint("List the views to see what it may read."));
        }
        let job = self.job(caller, job)?;
        let view =
            job.plan.views.iter().position(|view| view.name == name).ok_or_else(not_found)?;
        Ok((job, view))
    }

    pub fn list_views(&self, caller: &Caller) -> Views {
        Views {
            views: self
                .readable(caller)
                .iter()
                .map(|(job, view)| listed(job, &job.plan.views[*view]))
                .collect(),
        }
    }

    pub fn describe(&self, (job, view): &(Arc<Job>, usize)) -> Result<Description> {
        let (view, current, anything) =
            (&job.plan.views[*view], job.current(), Constraints::default());
        let mut row = Vec::new();
        if let Some((epoch, _)) = &current {
            let (access, columns) =
                (Access::choose(view, &anything, &[]), (0..view.fields.len()).collect::<Vec<_>>());
            let rows =
                read::lookup(&epoch.snapshot, &access, &anything, &columns, None, &self.limits(1))?
                    .unwrap_or_default();
            rows.iter().for_each(|first| page::write_row(first, &view.fields, &mut row));
        }
        let row: Json = serde_json::from_slice(&row).unwrap_or_default();
        let key =
            view.key.as_deref().unwrap_or(&[0]).iter().map(|column| &view.fields[*column].name);
        let known: serde_json::Map<_, _> = key
            .map(|name| (name.clone(), row[name].clone()))
            .filter(|(_, value)| !value.is_null() && !value.is_array())
            .collect();
        let conditions: Vec<_> = known
            .keys()
            .zip(1..)
            .map(|(name, number)| format!("{} = ${number}", quoted(name)))
            .collect();
        let filter = if conditions.is_empty() {
            "LIMIT 10".to_owned()
        } else {
            format!("WHERE {}", conditions.join(" AND "))
        };
        let example = Example {
            sql: format!("SELECT * FROM {}.{} {filter}", quoted(&job.name), quoted(&view.name)),
            params: known.values().cloned().collect(),
            lookup: json!({"job": job.name, "view": view.name, "where": known}),
            row,
        };
        Ok(Description {
            listed: listed(job, view),
            staleness_ms: current.map(|(_, staleness_ms)| staleness_ms),
            example,
        })
    }
}
