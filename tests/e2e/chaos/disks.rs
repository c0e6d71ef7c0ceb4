//! A small disk for each process, mounted in a namespace so that it takes no privilege.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use kernq_tests::{Daemon, Site, built};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

/// The site's folders of the given names, as small disks that can be filled, or as they are.
pub struct Disks {
    /// Keeps the namespace while the processes in it come and go.
    holder: Option<Daemon>,
    root: PathBuf,
}

impl Disks {
    pub fn mount(site: &Site, names: &[String], mebibytes: Option<u32>) -> Self {
        names.iter().for_each(|name| fs::create_dir(site.path(name)).unwrap());
        let Some(mebibytes) = mebibytes else { return Self { holder: None, root: site.path("") } };
        let script = format!(
            "for d; do mount -t tmpfs -o size={mebibytes}m,mode=700 none $d || exit; done; \
             echo mounted; exec sleep 1d"
        );
        let mut mounting = site.program("unshare");
        mounting.args(["-rm", "sh", "-c", &script, "sh"]).args(names);
        let mut holder = Daemon::spawn(&mut mounting, site.path("disks.log"));
        holder.wait_for("mounted");
        Self { root: format!("/proc/{}/cwd", holder.pid()).into(), holder: Some(holder) }
    }

    /// `kernq`, where it sees the disks.
    pub fn kernq(&self, site: &Site) -> Command {
        let Some(holder) = &self.holder else { return site.command(&[]) };
        let mut command = site.program("nsenter");
        command.args(["--user", "--mount", "--wd", "--preserve-credentials", "--target"]);
        command.arg(holder.pid().to_string()).arg(built("kernq"));
        command
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Takes all the room on a disk but `spare` bytes, until the file is dropped.
    pub fn fill(&self, name: &str, spare: u64) -> Option<File> {
        self.holder.as_ref()?;
        let filler = tempfile::tempfile_in(self.root.join(name)).unwrap();
        // Somebody else may write between the look and the claim.
        loop {
            let disk = fstatvfs(&filler).unwrap();
            let bytes = (disk.f_bavail * disk.f_frsize).saturating_sub(spare);
            if bytes == 0 || fallocate(&filler, FallocateFlags::empty(), 0, bytes).is_ok() {
                return Some(filler);
            }
        }
    }
}
