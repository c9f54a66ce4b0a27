//! Writes the CRDs into the folder that is named, `charts/larder/templates`, or else prints them.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1);
    for (name, yaml) in larder_crds::chart_templates()? {
        match &folder {
            Some(folder) => std::fs::write(Path::new(folder).join(name), yaml)?,
            None => print!("---\n{yaml}"),
        }
    }
    Ok(())
}
