//! `thawline key`.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use thawline_api::{Key, Keys, Role};
use thawline_core::Result;

use thawline::config::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print it once as id:secret. Only its hash is stored.
    Create {
        id: String,
        #[arg(long, default_value = "reader", value_parser = ["reader", "admin"])]
        role: String,
        /// What a reader may read: a job, a job.view, or * for everything. Repeatable.
        #[arg(long, value_name = "JOB[.VIEW]")]
        allow: Vec<String>,
        /// The server's configuration, to add the key to. A running server notices.
        #[arg(long, value_name = "FILE", env = "THAWLINE_CONFIG")]
        config: Option<PathBuf>,
    },
}

pub fn run(Command::Create { id, role, allow, config }: Command) -> Result<()> {
    let (key, credential) =
        Key::generate(&id, if role == "admin" { Role::Admin } else { Role::Reader }, allow)?;
    // JSON's strings and arrays are TOML's too.
    let (id, allow) = (serde_json::json!(key.id), serde_json::json!(key.allow));
    let entry = format!(
        "\n[[keys]]\nid = {id}\nsecret_sha256 = \"{}\"\nrole = \"{role}\"\nallow = {allow}\n",
        key.secret_sha256
    );
    match config {
        Some(path) => {
            let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            Keys::new([Config::load(Some(&path))?.keys, vec![key]].concat())?;
            file.write_all(entry.as_bytes())?;
        }
        None => eprintln!("# Add this to the server's configuration.{entry}"),
    }
    println!("{credential}");
    Ok(())
}
