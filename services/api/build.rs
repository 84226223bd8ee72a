//! Embeds the console's files in the binary.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=console");
    let mut table = String::from("&[");
    for entry in fs::read_dir("console")? {
        // A build directory may serve several checkouts, so this names none.
        let name = entry?.file_name();
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/console/", {name:?})"#);
        write!(table, "({name:?}, include_bytes!({path})),")?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("console.rs"), table + "]")?)
}
