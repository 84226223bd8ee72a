//! Plans a statement once, and checks on every use that the caller may read what it names.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use thawline_core::{Result, error};
use thawline_engine::read::Prepared;
use thawline_jobs::Job;
use thawline_sql::plan::Plan;
use thawline_sql::{Select, plan_query};

use crate::keys::Caller;
use crate::service::Service;

const MAX_STATEMENTS: usize = 1024;
const MAX_CACHED_BYTES: usize = 8 << 10;

pub struct Statement {
    pub sql: String,
    pub prepared: Prepared,
    plan: Arc<Plan>,
    /// Each view as the statement names it.
    mentions: Vec<(Option<String>, String)>,
}

#[derive(Default)]
pub struct Statements(RwLock<HashMap<String, Arc<Statement>>>);

impl Service {
    pub async fn prepare(
        self: &Arc<Self>,
        caller: &Caller,
        sql: String,
        parameters: &[serde_json::Value],
    ) -> Result<(Arc<Job>, Arc<Statement>)> {
        let (job, statement) = self.cached_or_planned(caller, sql).await?;
        let misfits = statement.prepared.misfits(parameters);
        if misfits.is_empty() {
            return Ok((job, statement));
        }
        let (service, caller) = (self.clone(), caller.clone());
        self.planning.run(move || service.plan(&caller, statement.sql.clone(), &misfits)).await
    }

    async fn cached_or_planned(
        self: &Arc<Self>,
        caller: &Caller,
        sql: String,
    ) -> Result<(Arc<Job>, Arc<Statement>)> {
        let known = self.statements.0.read().get(&sql).cloned();
        if let Some(statement) = known {
            // The names may mean another job by now, or to this caller.
            let mut jobs = statement.mentions.iter().map(|(job, view)| {
                self.view(caller, job.as_deref(), view)
                    .ok()
                    .map(|(job, _)| job)
                    .filter(|job| Arc::ptr_eq(&job.plan, &statement.plan))
            });
            if let Some(job) = jobs.next().flatten().filter(|_| jobs.all(|job| job.is_some())) {
                return Ok((job, statement));
            }
        }
        let (service, caller) = (self.clone(), caller.clone());
        self.planning.run(move || service.plan(&caller, sql, &[])).await
    }

    fn plan(
        &self,
        caller: &Caller,
        sql: String,
        typed: &[(usize, thawline_core::Kind)],
    ) -> Result<(Arc<Job>, Arc<Statement>)> {
        let (mut read, mut mentions) = (None::<Arc<Job>>, Vec::new());
        let query = plan_query(&Select::parse(&sql)?, typed, |job_name, view_name| {
            let (job, view) = self.view(caller, job_name, view_name)?;
            if !Arc::ptr_eq(read.get_or_insert(job.clone()), &job) {
                return Err(error!(
                    Unsupported,
                    "a query can read the views of one job, since only those share an epoch"
                )
                .with_hint("Send a query for each job, or define the views in one."));
            }
            mentions.push((job_name.map(str::to_owned), view_name.to_owned()));
            Ok((job.plan.clone(), view))
        })?;
        let job = read.ok_or_else(|| {
            error!(Unsupported, "the query reads no view").with_hint("Add FROM job.view.")
        })?;
        let statement = Arc::new(Statement {
            sql: sql.clone(),
            prepared: Prepared::new(query, job.plan.clone()),
            plan: job.plan.clone(),
            mentions,
        });
        if typed.is_empty() && sql.len() <= MAX_CACHED_BYTES {
            let mut statements = self.statements.0.write();
            if statements.len() == MAX_STATEMENTS {
                statements.clear();
            }
            statements.insert(sql, statement.clone());
        }
        Ok((job, statement))
    }
}
