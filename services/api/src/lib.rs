//! The HTTP server: REST, MCP, change streams, metrics and the console.
//!
//! REST and MCP are thin. Both read through [`service::Service`], which is where keys' roles and
//! limits are enforced.

mod catalog;
mod changes;
mod columnar;
mod config;
mod failure;
mod guard;
mod keys;
mod mcp;
mod metrics;
mod page;
mod pool;
mod routes;
mod server;
mod service;
mod statements;

pub use config::{Config, Limits, Tls};
pub use keys::{Key, Keys, Role};
pub use server::Server;
