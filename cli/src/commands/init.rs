//! `kernq init`: a working job to start from.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{files, show};

const FILES: [(&str, &str); 3] = [
    ("job.toml", include_str!("../../../examples/starter/job.toml")),
    ("scale.cl", include_str!("../../../examples/starter/scale.cl")),
    ("scale.cu", include_str!("../../../examples/starter/scale.cu")),
];

pub fn init(folder: &Path) -> Result<()> {
    for (name, _) in FILES {
        let path = folder.join(name);
        ensure!(!path.exists(), "{} exists: name another folder", path.display());
    }
    for (name, text) in FILES {
        files::replace(&folder.join(name), text.as_bytes(), 0o644)?;
    }
    let job = folder.join("job.toml");
    show::note(&format!("wrote a job and its kernels; now try: kernq run {}", job.display()));
    Ok(())
}
