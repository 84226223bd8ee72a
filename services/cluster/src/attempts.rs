//! The bootstraps that an executor has tasks of. Each is planned and connected once.

use std::collections::hash_map::{Entry, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use thawline_core::sort::Spill;
use thawline_core::{Code, Result, error};
use thawline_hybrid::{Lake, Source, Table};
use thawline_jobs::cluster::{self, Orders, Ticket};
use thawline_jobs::{Planned, Secrets};
use thawline_objects::Objects;
use thawline_state::Storage;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// What an executor's tasks share.
pub struct Machine {
    pub objects: Objects,
    pub secrets: Secrets,
    pub storage: Storage,
    pub spill: Spill,
    /// Where Ballista keeps each job's shuffle files.
    pub shuffles: PathBuf,
}

pub struct Attempt {
    pub ticket: Ticket,
    pub orders: Orders,
    pub planned: Planned,
    /// In the order of the plan's scans.
    pub tables: Vec<Table>,
    /// In the order of the divisions.
    pub sources: Vec<Arc<Source>>,
    lakes: Mutex<HashMap<usize, Arc<Lake>>>,
    pub is_over: AtomicBool,
}

impl Attempt {
    fn open(ticket: &Ticket, machine: &Machine) -> Result<Self> {
        ticket.check("an executor")?;
        let orders: Orders = ticket
            .read(&machine.objects, "orders")
            .map_err(cluster::transient)?
            .ok_or_else(|| {
            error!(Unavailable, "an executor cannot find the bootstrap in its checkpoint store")
                .with_hint("Give the server and the executors the same --checkpoint-url.")
        })?;
        let planned = Planned::new(&orders.sql, &machine.secrets).map_err(|error| {
            let hint = "Give the executors the server's release, secrets and files.";
            error.unplaced().context("on an executor").with_code(Code::Unavailable).with_hint(hint)
        })?;
        if cluster::checksum(&planned.plan) != orders.plan_checksum {
            return Err(cluster::mismatch("an executor plans the script in another way"));
        }
        let (tables, scans) = (planned.scanned(), planned.plan.scans().collect::<Vec<_>>());
        let sources = orders.divisions.iter().map(|division| {
            let scan = division.standing.scan;
            let source = Source::new(&tables[scan], scans[scan].1, &division.standing);
            source.map(Arc::new).map_err(|error| planned.redactor.error(error))
        });
        let sources = sources.collect::<Result<_>>()?;
        let (lakes, is_over) = Default::default();
        Ok(Self { ticket: ticket.clone(), orders, planned, tables, sources, lakes, is_over })
    }

    /// Only for a scan that has one.
    pub fn lake(&self, scan: usize) -> Result<Arc<Lake>> {
        Ok(match self.lakes.lock().entry(scan) {
            Entry::Occupied(open) => open.get().clone(),
            Entry::Vacant(place) => {
                let lake = self.orders.pins[scan].clone().open_lake(&self.tables[scan])?;
                place.insert(Arc::new(lake.expect("the server has opened it"))).clone()
            }
        })
    }
}

pub struct Attempts {
    pub machine: Machine,
    open: Mutex<HashMap<Ticket, Arc<Attempt>>>,
}

impl Attempts {
    pub fn start(machine: Machine) -> Result<Arc<Self>> {
        let attempts = Arc::new(Self { machine, open: Mutex::default() });
        let watched = attempts.clone();
        std::thread::Builder::new().name("watch".into()).spawn(move || {
            loop {
                std::thread::sleep(WATCH_INTERVAL);
                let tickets: Vec<_> = watched.open.lock().keys().cloned().collect();
                if let Err(error) = tickets.iter().try_for_each(|each| watched.close_if_over(each))
                {
                    tracing::warn!("cannot tell which bootstraps have ended: {error}");
                }
            }
        })?;
        Ok(attempts)
    }

    pub fn get(&self, ticket: &Ticket) -> Result<Arc<Attempt>> {
        if let Some(attempt) = self.open.lock().get(ticket) {
            return Ok(attempt.clone());
        }
        let attempt = Arc::new(Attempt::open(ticket, &self.machine)?);
        Ok(self.open.lock().entry(ticket.clone()).or_insert(attempt).clone())
    }

    /// Stops its tasks, and once they have stopped, removes what they wrote after the server's clean-up.
    fn close_if_over(&self, ticket: &Ticket) -> Result<()> {
        let objects = &self.machine.objects;
        if objects.has(&ticket.key("orders"))? {
            return Ok(());
        }
        let attempt = self.open.lock()[ticket].clone();
        attempt.is_over.store(true, Relaxed);
        // This one, and the map's. A task that takes one later stops before it writes.
        if Arc::strong_count(&attempt) > 2 {
            return Ok(());
        }
        objects.delete_all(&ticket.directory())?;
        let mut open = self.open.lock();
        open.remove(ticket);
        if open.is_empty() {
            // The scheduler has a job's shuffle files removed, unless it is lost first.
            fs::read_dir(&self.machine.shuffles)?
                .flatten()
                .for_each(|job| _ = fs::remove_dir_all(job.path()));
        }
        Ok(())
    }
}
